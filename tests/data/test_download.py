import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sgp.data.download import CHUNK, Remote, fetch
from sgp.data.store import Store
from sgp.errors import SgpError
from tests.commands import sgp
from tests.data.server import zipped
from tests.data.sources import content, edited, preprocess, publish

FOLDER = Path("downloads")
DATA = np.random.default_rng(0).bytes(4 * CHUNK)
PAGE = b"<!DOCTYPE html><html><body>Sign in</body></html>"


def remote(*urls, checksum=None, size=0):
    return Remote(urls=list(urls), checksums=checksum, size=size)


def kept():
    return sorted(path.name for path in FOLDER.iterdir() if path.suffix != ".lock")


@pytest.mark.parametrize(
    ("name", "answer", "checksum", "cause"),
    [
        ("a.json", None, None, "404"),
        ("a.txt", PAGE, None, "web page"),
        ("a.txt", b"\xef\xbb\xbf\r\n" + PAGE, None, "web page"),
        ("a.txt", b"", None, "empty"),
        ("a.json", b'{"half": [1, 2', None, "not a whole .json file"),
        ("a.h5", DATA, None, "not a whole .h5 file"),
        ("a.txt", DATA, "sha1:" + "0" * 40, "checksum is wrong"),
        ("a.json.zip", zipped({"a.json": DATA})[:CHUNK], None, "archive is damaged"),
        ("a.json.zip", zipped({"b.json": "[]"}), None, "archive has no a.json"),
    ],
    ids=["404", "page", "marked page", "empty", "half json", "no hdf5", "checksum", "half zip", "other zip"],
)
def test_a_bad_answer_is_named_with_its_address_and_nothing_is_kept(server, name, answer, checksum, cause):
    url = server.url(name, answer)
    with pytest.raises(SgpError, match=cause) as refused:
        fetch({name.removesuffix(".zip"): remote(url, checksum=checksum)}, FOLDER)
    assert url in str(refused.value)
    assert str(refused.value).endswith(f"put it at {FOLDER / name}")
    assert kept() == []


@pytest.mark.parametrize("ranges", [True, False])
def test_half_a_file_is_resumed_by_the_next_try(server, ranges):
    wanted = {"a.bin": remote(server.url("a.bin", DATA), checksum=f"sha256:{hashlib.sha256(DATA).hexdigest()}")}
    server.breaks_at["a.bin"], server.ranges = 2 * CHUNK, ranges
    with pytest.raises(SgpError, match=r"connection broke.*again to resume"):
        fetch(wanted, FOLDER)
    assert kept() == ["a.bin.partial"]
    fetch(wanted, FOLDER)
    assert server.requests == [("a.bin", 0), ("a.bin", 2 * CHUNK)]
    assert kept() == ["a.bin"]
    assert (FOLDER / "a.bin").read_bytes() == DATA


def test_a_download_that_was_killed_after_its_last_byte_is_accepted(server):
    FOLDER.mkdir()
    (FOLDER / "a.bin.partial").write_bytes(DATA)
    fetch({"a.bin": remote(server.url("a.bin", DATA))}, FOLDER)
    assert (FOLDER / "a.bin").read_bytes() == DATA


def test_the_next_address_is_tried_and_finishes_what_another_began(server):
    urls = [server.url("gone/a.bin"), server.url("page/a.bin", PAGE)]
    urls += [server.url("weak/a.bin", DATA), server.url("good/a.bin", DATA), server.url("spare/a.bin", DATA)]
    server.breaks_at["weak/a.bin"] = CHUNK
    fetch({"a.bin": remote(*urls)}, FOLDER)
    assert server.requests[-1] == ("good/a.bin", CHUNK)
    assert kept() == ["a.bin"]
    assert (FOLDER / "a.bin").read_bytes() == DATA


def test_a_page_in_answer_to_a_resumed_download_costs_nothing_that_had_arrived(server):
    FOLDER.mkdir()
    (FOLDER / "a.bin.partial").write_bytes(DATA[:CHUNK])
    server.ranges = False
    with pytest.raises(SgpError, match="web page"):
        fetch({"a.bin": remote(server.url("a.bin", PAGE))}, FOLDER)
    assert (FOLDER / "a.bin.partial").read_bytes() == DATA[:CHUNK]


def test_space_is_checked_first_for_the_files_and_the_largest_archive(server, monkeypatch):
    wanted = {
        name: remote(server.url(f"{name}.zip", zipped({f"{name}/1.jpg": "1"})), size=size)
        for name, size in (("a", 10e9), ("b", 5e9))
    }
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=24e9))
    with pytest.raises(SgpError, match=r"need 25\.0 GB in downloads, which has 24\.0 GB free"):
        fetch(wanted, FOLDER)
    assert server.requests == []
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=25e9))
    fetch(wanted, FOLDER)
    assert kept() == ["a", "b"]


def test_files_and_archives_that_are_there_are_used_and_kept(server):
    FOLDER.mkdir()
    (FOLDER / "a.txt").write_text("mine")
    (FOLDER / "images.zip").write_bytes(zipped({"VG_100K/1.jpg": "one"}))
    fetch({"a.txt": remote(server.url("a.txt", b"theirs")), "VG_100K": remote(server.url("images.zip"))}, FOLDER)
    assert server.requests == []
    assert kept() == ["VG_100K", "a.txt", "images.zip"]
    assert [(FOLDER / name).read_text() for name in ("a.txt", "VG_100K/1.jpg")] == ["mine", "one"]


def test_a_damaged_archive_of_the_user_is_named_and_kept(server):
    FOLDER.mkdir()
    (FOLDER / "images.zip").write_bytes(DATA)
    with pytest.raises(SgpError, match=r"images\.zip cannot be used"):
        fetch({"VG_100K": remote(server.url("images.zip"))}, FOLDER)
    assert kept() == ["images.zip"]


def test_a_named_folder_is_completed_only_on_request(server, standin):
    addresses, expected = publish(server, standin), content(preprocess("vg150", standin))
    (standin / "region_descriptions.json").unlink()
    shutil.rmtree(standin / "VG_100K_2")
    assert not preprocess("vg150", standin, *addresses).has_captions
    assert server.requests == []
    store = preprocess("vg150", standin, *addresses, "data.download=true")
    assert [name for name, _ in server.requests] == ["region_descriptions.json.zip", "images2.zip"]
    assert store.has_captions
    assert content(store) == expected


def test_images_that_lie_elsewhere_are_not_downloaded(server, standin):
    sgp("preprocess", *publish(server, standin), f"data.images={standin}", "report=false")
    assert not [name for name, _ in server.requests if name.startswith("images")]
    assert Store.open(Path("data/vg150.h5")).image_paths("test")[0].is_relative_to(standin)


def test_a_limit_downloads_single_images_and_a_later_whole_store_gets_the_archives(server, standin):
    whole = content(preprocess("vg150", standin))
    with edited(standin / "image_data.json") as rows:
        for row in rows:
            (path,) = standin.glob(f"*/{row['image_id']}.jpg")
            row["url"] = server.url(path.name, path.read_bytes())
    addresses = publish(server, standin)
    store = preprocess("vg150", "null", *addresses, "data.limit=2")
    assert content(store) == {name: graphs[:2] for name, graphs in whole.items()}
    files = sorted(path.name for split in store.splits for path in store.image_paths(split))
    assert sorted(name for name, _ in server.requests if name.endswith(".jpg") or "images" in name) == files
    assert "at most 2 images" in store.origin.title
    assert len(preprocess("vg150", "null", *addresses).image_paths("train")) == len(whole["train"])


def test_the_bare_commands_go_from_the_addresses_to_test_metrics(server, standin, short_reports):
    addresses = publish(server, standin)
    sgp("preprocess", *addresses)
    sgp(
        "train",
        "backbone=tiny",
        "backbone.size=16",
        "model.width=16",
        "trainer.epochs=1",
        "trainer.sized_for=500",
        "augment=none",
    )
    outcome = sgp("eval")

    (path,) = Path("runs").glob("*/metrics.json")
    metrics, store = json.loads(path.read_text()), Store.open(Path("data/vg150.h5"))
    assert "gpi_linguistic" in outcome.out
    assert "training captions" in json.loads(path.with_name("run.json").read_text())["word_source"]
    assert [metrics["protocol"][key] for key in ("split", "images", "comparable")] == ["test", 5, False]
    assert 0 < metrics["predcls"]["R@100"] <= 100
    assert "R@100" in metrics["sgcls"]
    assert Path("data/vg150.report.html").is_file()
    assert not [*Path("data/visual_genome").glob("*.zip*")]

    sgp("preprocess", *addresses, "report=false")
    assert len(server.requests) == 6
    assert Store.open(store.path).fingerprint == store.fingerprint
