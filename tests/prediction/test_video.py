"""`sgp predict images=VIDEO`."""

import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import sgp
from sgp.apps.predict.video import read_frames
from tests.prediction.lines import read


def write_video(path, frames, milliseconds=None, rotation=0):
    """Without loss, so that a frame is its image."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=10)
        stream.width, stream.height, stream.pix_fmt = *frames[0].size, "rgb24"
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_image(image)
            frame.pts = milliseconds[index] if milliseconds else 100 * index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture
def frames(store):
    return [Image.open(path).convert("RGB") for path in store.image_paths("test")[:7]]


def test_every_nth_frame_gets_its_images_graph_and_its_time(predict, frames, images, out):
    write_video(images / "clip.mov", frames, milliseconds=[500, 600, 700, 800, 1500, 2000, 2750])
    frames[3].save(images / "still.png")
    predict(frame_step=3, drawings="png", top=1, **{"trainer.extraction_batch": 1})
    *moments, still = read(out / "graphs.jsonl")
    assert [(each["file"], each["frame"], each["time"]) for each in moments] == [
        ("clip.mov", 0, 0),
        ("clip.mov", 3, 0.3),
        ("clip.mov", 6, 2.25),
    ]
    assert len({each["image_id"] for each in moments}) == 3 and "time" not in still
    assert moments[1]["relations"] == still["relations"] != moments[0]["relations"]
    assert (out / "drawings/clip.mov/000003.png").read_bytes() == (out / "drawings/still.png.png").read_bytes()
    found = sgp.search(out, f"* {moments[2]['relations'][0]['predicate']} *", min_score=0)
    assert (6, 2.25) in [(match.frame, match.time) for match in found]


def test_resuming_goes_on_within_a_video(predict, frames, images, out):
    keys = {"images": write_video(images / "clip.mov", frames), "frame_step": 2}
    predict(**keys)
    whole = (out / "graphs.jsonl").read_text()
    (out / "graphs.jsonl").write_text("".join(whole.splitlines(keepends=True)[:2]))
    assert "frame_step=2, not 3" in predict(**keys | {"frame_step": 3}, resume=True, check=False).error
    assert "Wrote 4 graphs" in predict(**keys, resume=True).out
    assert (out / "graphs.jsonl").read_text() == whole


def test_a_phones_video_is_upright(image, tmp_path):
    upright = image.resize((32, 48))
    (frame,) = read_frames(write_video(tmp_path / "a.mov", [upright.rotate(90, expand=True)], rotation=-90), 1)
    assert np.array_equal(frame.image, upright)


def test_a_video_that_cannot_be_read_fails_alone(predict, image, images, out, monkeypatch):
    (images / "a.mp4").write_bytes(b"not a video")
    image.save(images / "b.png")
    outcome = predict(check=False)
    assert outcome.error == "error: 1 of 2 files failed: a.mp4" and "cannot be read as a video" in outcome.err
    assert [record["file"] for record in read(out / "graphs.jsonl")] == ["b.png"]
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install" in predict(resume=True, check=False).err
