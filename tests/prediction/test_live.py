"""`sgp predict images=URL`, from a server on this machine, and `images=0`."""

import csv
import io
import signal
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest

from sgp.apps.predict import live
from sgp.apps.predict.pipeline import Pipeline
from sgp.errors import SgpError
from tests.prediction.lines import read
from tests.prediction.test_video import write_h264


@contextmanager
def serving(parts, content_type="video/mp2t", then=lambda: None):
    """The URL of a server that sends `parts()`, and closes the connection once `then` has returned."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.startswith("/door") else 404)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            with suppress(ConnectionError):
                for part in parts():
                    self.wfile.write(part)
            then()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://ann:secret@127.0.0.1:{server.server_port}/door?token=secret"
        finally:
            server.shutdown()


@pytest.fixture
def clip(tmp_path):
    """One second."""
    return [write_h264(tmp_path / "a.ts", range(20, 200, 6)).read_bytes()]


def motion_jpeg(image, count):
    image.save(file := io.BytesIO(), "JPEG")
    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}\r\n\r\n".encode()
    for _ in range(count):
        yield header + file.getvalue() + b"\r\n"
        time.sleep(0.01)


def test_a_stream_that_ends_leaves_its_graphs_and_no_password(predict, clip, out):
    with serving(lambda: clip) as url:
        said = predict(images=url, drawings="null", format="[csv,coco]", track=True)
    lines = read(out / "final.jsonl")
    assert "127.0.0.1/door has ended" in said.err and (lines[-1]["frame"], lines[-1]["time"]) == (29, 0.967)
    assert {line["file"] for line in lines} == {"127.0.0.1/door"} and not (out / "drawings").exists()
    written = [path.read_bytes() for path in out.iterdir() if path.is_file()]
    assert not any(b"secret" in each for each in [*written, said.err.encode(), said.out.encode()])


def test_a_slow_model_gets_the_newest_frame(clip):
    with serving(lambda: clip) as url:
        frames = live.live_source(url, 5).frames(1)
        first = next(frames).number
        time.sleep(1.5)
        assert first < 29 and [frame.number for frame in frames] == [29]


def test_a_clock_that_jumps_back_does_not_hurry_the_frames_after_it(clip, monkeypatch):
    monkeypatch.setattr(live, "LONGEST_WAIT", 0.5)
    waits, stop = [], threading.Event()
    monkeypatch.setattr(live.time, "monotonic", lambda: sum(waits))
    stop.wait = waits.append
    with serving(lambda: clip * 2) as url:
        assert len([*live.live_source(url, 5)._played(1, stop)]) == 60
    assert sum(waits) == pytest.approx(2 / live.CATCH_UP, abs=0.1)


def test_a_stream_that_stalls_fails_with_whole_files(predict, image, out):
    over = threading.Event()
    with serving(lambda: motion_jpeg(image, 5), "multipart/x-mixed-replace; boundary=frame", over.wait) as url:
        said = predict(images=url, stall_seconds=0.5, check=False)
        over.set()
    assert said.status == 1 and "127.0.0.1/door has stalled" in said.err and "secret" not in said.err
    assert len(read(out / "final.jsonl")) == len(read(out / "graphs.jsonl")) > 0 and (out / "index.html").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_in_good_order(number, sure, image, out, monkeypatch):
    call, calls = Pipeline.__call__, []

    def interrupted(*arguments, **options):
        calls.append(len(calls) == 2 and signal.raise_signal(number))
        return call(*arguments, **options)

    monkeypatch.setattr(Pipeline, "__call__", interrupted)
    with serving(lambda: motion_jpeg(image, 10_000), "multipart/x-mixed-replace; boundary=frame") as url:
        said = sure(images=url, track=True, format="csv")
    lines = read(out / "final.jsonl")
    assert "was stopped" in said.err and "Wrote 3 graphs" in said.out and len(lines) == 3
    with (out / "events.csv").open() as file:
        assert {int(row["end_frame"]) for row in csv.DictReader(file)} == {lines[-1]["frame"]}


def test_what_cannot_be_read_is_named(predict, clip):
    with serving(lambda: clip) as url:
        said = predict(images=url.replace("door", "none"), check=False)
        assert "404" in said.err and "secret" not in said.err and said.status == 1
        assert "is live" in predict(images=url, resume=True, check=False).error
    assert "one of the schemes" in predict(images="file:///clip.mp4", check=False).error


def test_a_playlist_cannot_name_a_local_file(clip, tmp_path):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{tmp_path / 'a.ts'}\n#EXT-X-ENDLIST\n".encode()
    with serving(lambda: [playlist], "application/vnd.apple.mpegurl") as url, pytest.raises(SgpError):
        next(live.live_source(url, 5).frames(1))


def test_a_number_is_a_camera_unless_it_is_a_folder(predict, clip, tmp_path, monkeypatch, out):
    asked, real = [], av.open
    monkeypatch.setattr(av, "open", lambda address, *_, **keys: asked.append(keys["format"]) or real(tmp_path / "a.ts"))
    monkeypatch.chdir(tmp_path)
    predict(images=0, frame_step=10)
    assert len(asked) == 1 and read(out / "final.jsonl")[-1]["image_id"] == "camera 0@20"
    (tmp_path / "0").mkdir()
    assert "there are no images in 0" in predict(images=0, run_dir="other", check=False).error
