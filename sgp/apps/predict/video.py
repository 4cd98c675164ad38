"""Every Nth frame of a video file, as a player shows it. PyAV decodes it, and is an optional extra."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageOps
from PIL.Image import Image

from sgp.data.images import check_size
from sgp.errors import SgpError

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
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
        start, to_image = None, converter(stream, str(path))
        for number, frame in decoded(container.demux(stream), stream, str(path)):
            time = number / float(stream.guessed_rate or 1) if frame.time is None else frame.time
            start = time if start is None else start
            if number % step == 0:
                yield Frame(number, round(time - start, 3), to_image(frame))
        if start is None:
            raise SgpError(f"{path} cannot be read as a video: it has no frames")


def converter(stream: "VideoStream", name: str) -> Callable[["VideoFrame"], Image]:
    """From each frame of a stream to its RGB image. It still works once the stream is closed."""
    from av.video.reformatter import VideoReformatter

    reformatter, pixel_aspect = VideoReformatter(), stream.sample_aspect_ratio or 1  # its tables for HDR are costly
    mirrored: bool | None = None

    def to_image(frame: "VideoFrame") -> Image:
        nonlocal mirrored
        width = max(round(frame.width * pixel_aspect), 1)
        check_size((width, frame.height), name)
        colours = BT709 if frame.color_trc in (PQ, HLG) else None
        rgb = reformatter.reformat(frame, width, format="rgb24", dst_color_trc=colours, dst_color_primaries=colours)
        mirrored = _is_mirrored(frame) if mirrored is None else mirrored  # the first frame says
        image = ImageOps.flip(rgb.to_image()) if mirrored else rgb.to_image()
        return image.rotate(frame.rotation, expand=True)

    return to_image


def measure(path: Path) -> tuple[float, int]:
    """About how many frames it has, and the pixels of one, from the file's header."""
    with _opened(path) as (container, stream):
        frames = stream.frames or (container.duration or 0) / 1e6 * (stream.guessed_rate or 0)
        return frames, stream.width * stream.height


def decoded(packets: Iterable["Packet"], stream: "VideoStream", name: str) -> Iterator[tuple[int, "VideoFrame"]]:
    """Each frame with its number. A damaged packet may take several frames with it, and the numbers pass over them."""
    from av import FFmpegError

    stream.thread_type = "AUTO"
    number, good, lost, damaged = -1, 0, 0, 0
    awaited: list[int] = []  # the timestamps of the packets whose frames are not yet due
    for packet in packets:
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
        log.warning("%s is damaged: %d of its %d frames could not be decoded", name, lost, good + lost)


def _is_mirrored(frame: "VideoFrame") -> bool:
    """Whether its display matrix flips it from top to bottom, before turning it by `frame.rotation`."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return matrix is not None and np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0


def _opened(path: Path) -> AbstractContextManager[tuple["InputContainer", "VideoStream"]]:
    """By an absolute path, so that FFmpeg takes no file name for an address."""
    return opened(str(path.absolute()), str(path))


@contextmanager
def opened(address: str, name: str, **options: Any) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    """Messages have only the `name`, since an address may hold a password."""
    try:
        import av
    except ImportError as error:
        raise SgpError(f"{name} is a video, which needs PyAV: pip install 'av>=18.1.1'") from error
    try:
        with av.open(address, "r", metadata_errors="replace", **options) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise SgpError(f"{name} cannot be read as a video: it has no video stream that FFmpeg decodes")
            yield container, container.streams.video[0]
    except av.error.ExitError:  # the timeout
        raise SgpError(f"{name} has stalled: it sent nothing for {options['timeout']:g} seconds") from None
    except av.FFmpegError as error:
        raise SgpError(f"{name} cannot be read as a video: {error.strerror}") from None
