"""`sgp predict images=VIDEO`."""

import sys
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

import sgp
from sgp.apps.predict import inputs, job
from sgp.apps.predict.video import read_frames
from tests.prediction.lines import read


def write_video(path, frames, milliseconds=None, rotation=0, **flips):
    """Without loss, so that a frame is its image."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=10)
        stream.width, stream.height, stream.pix_fmt = *frames[0].size, "rgb24"
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or flips:
            stream.set_display_rotation(rotation, **flips)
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


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("flip", ["hflip", "vflip"])
def test_a_mirrored_video_is_as_a_player_shows_it(rotation, flip, image, tmp_path):
    stored = image.resize((32, 48))
    shown = (ImageOps.mirror if flip == "hflip" else ImageOps.flip)(stored.rotate(rotation, expand=True))
    frames = read_frames(write_video(tmp_path / "a.mov", [stored] * 2, rotation=rotation, **{flip: True}), 1)
    assert [np.array_equal(frame.image, shown) for frame in frames] == [True, True]


def write_h264(path, levels, **colours):
    """Each frame is one grey, given as its luma."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=30, width=64, height=48, options={"g": "10"})
        for name, value in colours.items():
            setattr(stream.codec_context, name, value)
        for level in levels:
            planes = np.vstack([np.full((48, 64), level, np.uint8), np.full((24, 64), 128, np.uint8)])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(("curve", "white"), [(16, 143), (18, 180)])  # diffuse white is 58% in PQ, and 75% in HLG
def test_white_in_an_hdr_video_is_white(curve, white, tmp_path):
    path = write_h264(tmp_path / "a.mp4", [white] * 2, color_trc=curve, color_primaries=9, colorspace=9)
    assert [np.min(frame.image) > 240 for frame in read_frames(path, 1)] == [True, True]


@pytest.mark.parametrize(("lost", "least"), [(19, 89), (20, 80), (88, 70)])  # 20 is a key frame
def test_the_frames_after_a_damaged_packet_are_read_and_the_loss_is_counted(lost, least, tmp_path, caplog):
    path = write_h264(tmp_path / "a.mp4", range(20, 200, 2))
    with av.open(path) as container:
        place = [packet.pos for packet in container.demux()][lost]
    with path.open("rb+") as file:
        file.seek(place)
        file.write(b"\xff" * 8)
    frames = list(read_frames(path, 1))
    assert len(frames) >= least and f"{90 - len(frames)} of its 90 frames could not be decoded" in caplog.text
    sound = frames if lost != 20 else frames[:20]
    assert [frame.number for frame in sound] == [round(30 * frame.time) for frame in sound]


def test_large_frames_get_smaller_batches_so_that_few_are_alive(predict, image, images, out, monkeypatch):
    write_video(images / "clip.mov", [image] * 40)
    monkeypatch.setattr(job, "BATCH_PIXELS", 2 * image.width * image.height)
    alive, counts = weakref.WeakValueDictionary(), []

    def counted(path, step):
        for frame in read_frames(path, step):
            alive[frame.number] = frame.image
            counts.append(len(alive))
            yield frame

    monkeypatch.setattr(inputs, "read_frames", counted)
    predict(frame_step=1, **{"trainer.extraction_batch": 64, "detector.max_boxes": 2})
    assert len(read(out / "graphs.jsonl")) == 40 and max(counts) <= 12


def test_resuming_does_a_changed_video_again(predict, frames, images, out, tmp_path):
    keys = {"images": write_video(images / "clip.mov", frames[:2]), "frame_step": 1, "drawings": "svg", "top": 1}
    predict(**keys)
    write_video(images / "clip.mov", frames[3:4])
    predict(**keys, resume=True)
    predict(**keys | {"drawings": "none"}, run_dir=tmp_path / "fresh")
    assert read(out / "graphs.jsonl") == read(tmp_path / "fresh/graphs.jsonl")
    assert [path.name for path in out.rglob("*.svg")] == ["000000.svg"]


def test_a_video_that_cannot_be_read_fails_alone(predict, image, images, out, monkeypatch):
    (images / "a.mp4").write_bytes(b"not a video")
    image.save(images / "b.png")
    outcome = predict(check=False)
    assert outcome.error == "error: 1 of 2 files failed: a.mp4" and "cannot be read as a video" in outcome.err
    assert [record["file"] for record in read(out / "graphs.jsonl")] == ["b.png"]
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install" in predict(resume=True, check=False).err
