"""`sgp predict` on images as people really have them."""

import io
import os
import shutil
import struct
import zlib
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from sgp.data.images import image_size, load_image, upright_rgb
from tests.prediction.lines import column, line, read, write


def test_boxes_are_in_each_files_own_pixels(predict, images, out):
    sizes = {"large.jpg": (4000, 3000), "pixel.png": (1, 1), "small.jpg": (400, 300), "thin.jpg": (64, 900)}
    for name, size in sizes.items():
        Image.new("RGB", size, "grey").save(images / name)
    predict()
    boxes = {record["file"]: np.array(column(record, "box")) for record in read(out / "graphs.jsonl")}
    np.testing.assert_allclose(boxes["large.jpg"], 10 * boxes["small.jpg"], atol=0.1)
    for name, size in sizes.items():
        shares = boxes[name] / np.tile(size, 2)
        assert shares.min() >= 0 and shares.max() <= 1 and shares[:, 2:].max(0).min() > 0.5


def test_good_files_succeed_and_bad_ones_are_named(predict, image, images, out):
    good = {"grey.png": "L", "cmyk.jpg": "CMYK", "alpha.png": "RGBA", "palette.gif": "P", "CAPITALS.JPG": "RGB"}
    for name, mode in good.items():
        image.convert(mode).save(images / name)
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(images / "deep.png")
    whole = (images / "CAPITALS.JPG").read_bytes()
    bad = {"cut.jpg": whole[: len(whole) // 2], "empty.png": b"", "phone.HEIC": b"\0\0\0\x18ftypheic"}
    others = {"notes.txt": b"Monday's images", "a.AAE": b"<plist/>", "store.h5": b"\x89HDF\r\n\x1a\n" + bytes(99)}
    (images / "no suffix").write_bytes(whole)
    for name, content in (bad | others | {".DS_Store": b"\0", "Thumbs.db": b"\0"}).items():
        (images / name).write_bytes(content)
    (images / "link.jpg").symlink_to("nowhere.jpg")

    outcome = predict(check=False)
    assert outcome.error == "error: 4 of 11 files failed: cut.jpg, empty.png, link.jpg, phone.HEIC"
    assert "nor videos (4): Thumbs.db, a.AAE, notes.txt, store.h5" in outcome.err
    records = {record["file"]: record for record in read(out / "graphs.jsonl")}
    assert set(records) == {*good, "deep.png", "no suffix"}
    assert records["deep.png"]["relations"] == records["grey.png"]["relations"] != records["alpha.png"]["relations"]
    for text in (outcome.err, (out / "index.html").read_text()):
        assert all(f"{name} cannot be read as an image" in text for name in bad)


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (9, 9, 9, 0)), "a.png", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "a.png", (127, 127, 127)),
        (Image.new("I;16", (8, 8), 100 * 257), "a.png", (100, 100, 100)),
        (Image.new("I;16B", (8, 8), 100 * 257), "a.tif", (100, 100, 100)),
        (Image.new("I;16", (8, 8), 200 * 16), "a.png", (200, 200, 200)),
        (Image.new("I;16", (8, 8), 200 * 4), "a.tif", (200, 200, 200)),
        (Image.new("I", (8, 8), 200), "a.tif", (200, 200, 200)),
        (Image.new("F", (8, 8), 200 * 64), "a.tif", (200, 200, 200)),
        (Image.new("F", (8, 8), 0.5), "a.tif", (128, 128, 128)),
        (Image.new("F", (8, 8), 100), "a.tif", (100, 100, 100)),
        (Image.new("1", (8, 8), 1), "a.bmp", (255, 255, 255)),
    ],
)
def test_an_image_keeps_its_look_in_any_mode(image, name, colour, tmp_path):
    image.save(tmp_path / name)
    assert load_image(tmp_path / name, upright=True).getpixel((4, 4)) == pytest.approx(colour, abs=1)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(("codec", "compression"), [("png", None), ("tiff", "raw"), ("tiff", "deflate")])
def test_deep_colour_keeps_its_look_at_any_depth(bits, codec, compression, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 6, "rgb48be" if codec == "png" else "rgb48le"
    encoder.options = {"compression_algo": compression} if compression else {}
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels << bits - 8, "rgb48le"))
    (tmp_path / "a").write_bytes(bytes(packet))
    assert np.array_equal(load_image(tmp_path / "a", upright=True), pixels)
    assert np.array_equal(load_image(io.BytesIO(bytes(packet)), upright=False), pixels)


def test_a_phone_image_is_upright_in_graph_and_drawing(predict, image, images, out):
    upright, exif = image.resize((90, 150)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(images / "plain.png")
    upright.rotate(90, expand=True).save(images / "phone.png", exif=exif)
    predict(drawings="png", top=2)
    phone, plain = read(out / "graphs.jsonl")
    assert phone["entities"] == plain["entities"] != []
    assert (out / "drawings/phone.png.png").read_bytes() == (out / "drawings/plain.png.png").read_bytes()
    assert load_image(images / "phone.png", upright=False).size == (150, 90)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_every_orientation_is_applied_once(name, image, tmp_path):
    for orientation in range(10):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.resize((12, 8)).save(path := tmp_path / name, exif=exif)
        with Image.open(io.BytesIO(path.read_bytes())) as opened:
            expected = np.asarray(ImageOps.exif_transpose(opened))
        loaded = load_image(path, upright=True)
        assert loaded.size == image_size(path, upright=True) == ((8, 12) if 5 <= orientation <= 8 else (12, 8))
        assert np.array_equal(loaded, expected) and np.array_equal(upright_rgb(loaded), expected)


def test_an_odd_tag_beside_the_orientation_does_no_harm(image, tmp_path):
    tags = struct.pack(">HHIHH", 274, 3, 1, 6, 0) + struct.pack(">HHI4s", 296, 2, 4, b"dpi")  # text for a number
    image.resize((12, 8)).save(tmp_path / "a.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4))
    assert load_image(tmp_path / "a.jpg", upright=True).size == (8, 12)


def test_equal_names_are_told_apart(predict, image, images, out):
    files = ["a/1.jpg", "b/1.jpg", "b/1.png", f"b/{'long' * 62}.png"]
    for file in files:
        (images / file).parent.mkdir(exist_ok=True)
        image.save(images / file)
    (images / "a/circle").symlink_to(images)
    predict(drawings="svg", top=1, **{"detector.max_boxes": 2})
    records = read(out / "graphs.jsonl")
    assert [record["file"] for record in records] == files
    assert [record["image_id"] for record in records[:3]] == ["a/1", "b/1.jpg", "b/1.png"]
    assert len(list(out.rglob("*.svg"))) == 4


def test_an_unreadable_subfolder_fails_alone(predict, image, images, out):
    for folder in ("locked", "open"):
        (images / folder).mkdir()
        image.save(images / folder / "a.png")
    iterdir = Path.iterdir

    def denying(path):  # file modes do not bind root, who may run the tests
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    with mock.patch.object(Path, "iterdir", denying):
        outcome = predict(check=False)
        assert "cannot be listed" in predict(images=images / "locked", check=False).error
    assert outcome.error == "error: 1 of 2 files failed: locked" and "locked cannot be listed" in outcome.err
    assert [record["file"] for record in read(out / "graphs.jsonl")] == ["open/a.png"]


def test_a_name_that_json_cannot_hold_fails_alone(predict, image, images, out):
    image.save(images / "café.png")
    shutil.copy(images / "café.png", images / os.fsdecode(b"caf\xe9.png"))
    outcome = predict(check=False)
    assert "1 of 2 files failed" in outcome.error and "rename the file" in outcome.err
    assert [record["file"] for record in read(out / "graphs.jsonl")] == ["café.png"]


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_from_its_header(side, predict, image, images):
    image.save(images / "huge.png")
    content = bytearray((images / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (images / "huge.png").write_bytes(content)
    outcome = predict(check=False, boxes=write(images / "boxes.jsonl", [line("huge.png")]))
    assert "past the limit of 80,000,000 pixels" in outcome.err and "huge.png" in outcome.error
