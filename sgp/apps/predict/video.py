"""Every Nth frame of a video file, decoded by PyAV, which is an optional extra."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from sgp.data.images import check_size
from sgp.errors import SgpError

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"),
    *(".ogv", ".ts", ".webm", ".wmv"),
)


@dataclass(frozen=True)
class Frame:
    number: int  # from 0
    time: float  # in seconds from the first frame
    image: Image  # RGB and upright


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path, step: int) -> Iterator[Frame]:
    """Frames 0, step, 2 x step and so on, one at a time. A time is the file's own, so the frame rate may vary."""
    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        start = None
        for number, frame in enumerate(container.decode(stream)):
            time = number / float(stream.guessed_rate or 1) if frame.time is None else frame.time
            start = time if start is None else start
            if number % step == 0:
                check_size((frame.width, frame.height), str(path))
                yield Frame(number, round(time - start, 3), frame.to_image().rotate(frame.rotation, expand=True))
        if start is None:
            raise SgpError(f"{path} cannot be read as a video: it has no frames")


def estimate_frames(path: Path, step: int) -> int:
    """About how many `read_frames` gives, from the file's header."""
    with _opened(path) as (container, stream):
        return math.ceil((stream.frames or (container.duration or 0) / 1e6 * (stream.guessed_rate or 0)) / step)


@contextmanager
def _opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    try:
        import av
    except ImportError as error:
        raise SgpError(f"{path} is a video, which needs PyAV: pip install 'av>=14.1'") from error
    try:
        # An absolute path, so that FFmpeg takes no file name for an address.
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            if not container.streams.video:
                raise SgpError(f"{path} cannot be read as a video: it has no video stream")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise SgpError(f"{path} cannot be read as a video: {error.strerror}") from error
