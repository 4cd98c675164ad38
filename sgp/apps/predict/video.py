"""Every Nth frame of a video file, as a player shows it. PyAV decodes it, and is an optional extra."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ImageOps
from PIL.Image import Image

from sgp.data.images import check_size
from sgp.errors import SgpError

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".ts", ".webm", ".wmv"),
)
BT709, PQ, HLG = 1, 16, 18  # FFmpeg's numbers for the usual colours, and for the two transfer curves of HDR


@dataclass(frozen=True)
class Frame:
    number: int  # from 0
    time: float  # in seconds from the first frame
    image: Image  # RGB and upright, with square pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_frames(path: Path, step: int) -> Iterator[Frame]:
    """Frames 0, step, 2 x step and so on, one at a time. A time is the file's own, so the frame rate may vary."""
    with _opened(path) as (container, stream):
        from av.video.reformatter import VideoReformatter

        converter, start, mirrored = VideoReformatter(), None, False  # shared, since its tables for HDR are costly
        for number, frame in _decoded(container, stream, path):
            time = number / float(stream.guessed_rate or 1) if frame.time is None else frame.time
            if start is None:
                start, mirrored = time, _is_mirrored(frame)
            if number % step:
                continue
            width = max(round(frame.width * (stream.sample_aspect_ratio or 1)), 1)
            check_size((width, frame.height), str(path))
            colours = BT709 if frame.color_trc in (PQ, HLG) else None
            rgb = converter.reformat(frame, width, format="rgb24", dst_color_trc=colours, dst_color_primaries=colours)
            image = ImageOps.flip(rgb.to_image()) if mirrored else rgb.to_image()
            yield Frame(number, round(time - start, 3), image.rotate(frame.rotation, expand=True))
        if start is None:
            raise SgpError(f"{path} cannot be read as a video: it has no frames")


def measure(path: Path) -> tuple[float, int]:
    """About how many frames it has, and the pixels of one, from the file's header."""
    with _opened(path) as (container, stream):
        frames = stream.frames or (container.duration or 0) / 1e6 * (stream.guessed_rate or 0)
        return frames, stream.width * stream.height


def _decoded(container: "InputContainer", stream: "VideoStream", path: Path) -> Iterator[tuple[int, "VideoFrame"]]:
    """Each frame with its number. A damaged packet may take several frames with it, and the numbers pass over them."""
    from av import FFmpegError

    stream.thread_type = "AUTO"
    number, good, lost, damaged = -1, 0, 0, 0
    awaited: list[int] = []  # the timestamps of the packets whose frames are not yet due
    for packet in container.demux(stream):
        awaited += [packet.pts] if packet.pts is not None and not packet.is_discard else []
        try:
            frames = packet.decode()
        except FFmpegError:
            frames, damaged = [], damaged + 1
        for frame in frames:
            later = [pts for pts in awaited if frame.pts is not None and pts > frame.pts]
            if damaged and not frame.interlaced_frame:  # each of whose two fields may have a packet
                lost += len(awaited) - len(later) - 1
            number, good, awaited = max(number + 1, good + lost), good + 1, later
            yield number, frame
    if damaged:
        lost = max(lost + len(awaited), damaged)
        log.warning("%s is damaged: %d of its %d frames could not be decoded", path, lost, good + lost)


def _is_mirrored(frame: "VideoFrame") -> bool:
    """Whether its display matrix flips it from top to bottom, before turning it by `frame.rotation`."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return matrix is not None and np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0


@contextmanager
def _opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    try:
        import av
    except ImportError as error:
        raise SgpError(f"{path} is a video, which needs PyAV: pip install 'av>=18.1.1'") from error
    try:
        # An absolute path, so that FFmpeg takes no file name for an address.
        with av.open(str(path.absolute()), metadata_errors="replace") as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise SgpError(f"{path} cannot be read as a video: it has no video stream that FFmpeg decodes")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise SgpError(f"{path} cannot be read as a video: {error.strerror}") from error
