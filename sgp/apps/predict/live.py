"""A camera or a stream. A thread reads it as it plays, and the model takes only the newest frame."""

import errno
import logging
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sgp.apps.predict.video import Frame, converter, decoded, opened
from sgp.errors import SgpError
from sgp.signals import on_signal

log = logging.getLogger(__name__)

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "srt", "tcp", "udp")
CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}"), "win32": ("vfwcap", "{}")}
CATCH_UP = 1.05  # a stream may play this much faster than its own clock, so that no delay lasts
LONGEST_WAIT = 2  # seconds; a longer gap between two frames' times is a jump of that clock


@dataclass(frozen=True)
class Live:
    name: str  # in the output and the log: without a password, a port or a query
    address: str = field(repr=False)
    options: dict[str, Any]  # of `av.open`

    def frames(self, step: int) -> Iterator[Frame]:
        """Of every `step`th frame, the newest, each time that one is asked for. Ctrl-C or SIGTERM ends them."""
        newest: deque[Callable[[], Frame]] = deque(maxlen=1)
        changed, stop, errors = threading.Event(), threading.Event(), list[BaseException]()

        def read() -> None:
            try:
                for frame in self._played(step, stop):
                    newest.append(frame)
                    changed.set()
            except BaseException as error:
                errors.append(error)

        reader, taken, last = threading.Thread(target=read, daemon=True), 0, -1
        with _stopping_on_signal(stop):
            log.info("Reading %s; Ctrl-C ends it", self.name)
            reader.start()
            while not stop.is_set() and (reader.is_alive() or newest):
                changed.clear()
                if newest:
                    yield (frame := newest.pop()())
                    taken, last = taken + 1, frame.number
                else:
                    changed.wait(0.1)
            ending = "was stopped" if stop.is_set() else "has ended"
        reader.join(1)
        if errors:
            raise errors[0]
        log.info("%s %s; %d of its %d frames have a graph", self.name, ending, taken, last + 1)

    def _played(self, step: int, stop: threading.Event) -> Iterator[Callable[[], Frame]]:
        """No sooner than a player would show them, since a server may send many at once. Few become images."""
        origin = began = time.monotonic()  # when the first frame was due
        with opened(self.address, self.name, **self.options) as (container, stream):
            from av.format import Flags

            to_image, start = converter(stream, self.name), None
            # FFmpeg makes up the times of a format that has none, such as Motion JPEG.
            has_clock = Flags.no_timestamps not in Flags(container.format.flags)
            for number, frame in decoded(_packets(container, stream), stream, self.name):
                seconds = frame.time if has_clock and frame.time is not None else time.monotonic() - began
                start = seconds if start is None else start
                if abs(wait := origin + (seconds - start) / CATCH_UP - time.monotonic()) > LONGEST_WAIT:
                    origin, wait = origin - wait, 0
                if stop.wait(max(wait, 0)):
                    return
                if number % step == 0:
                    yield partial(_converted, number, round(seconds - start, 3), to_image, frame)


def is_live(images: str) -> bool:
    """Whether `images=` is a URL or a camera's number. A file or a folder called 0 comes before camera 0."""
    return not Path(images).exists() if re.fullmatch("[0-9]{1,2}", images) else bool(re.match(r"[\w+]{2,}://", images))


def live_source(images: str, stall_seconds: float) -> Live | None:
    if not is_live(images):
        return None
    if images.isdigit():
        kind, address = CAMERAS.get(sys.platform, CAMERAS["linux"])
        return Live(f"camera {images}", address.format(images), {"format": kind, "timeout": stall_seconds})
    try:
        url = urlsplit(images)
    except ValueError as error:
        raise SgpError("images= is not a valid URL") from error
    if url.scheme not in SCHEMES or not url.hostname:
        raise SgpError(f"a stream's URL needs a host, and one of the schemes {', '.join(SCHEMES)}")
    # Without the list, a playlist could name this machine's own files.
    allowed = {"protocol_whitelist": ",".join([*SCHEMES, "rtp", "tls", "crypto", "httpproxy"])}
    return Live(url.hostname + url.path.rstrip("/"), images, {"container_options": allowed, "timeout": stall_seconds})


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """A server that gave no length ends its stream by closing the connection, which FFmpeg takes for an error."""
    from av import Packet

    try:
        yield from container.demux(stream)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        empty = Packet()  # it brings out the decoder's last frames
        empty.stream, empty.time_base = stream, stream.time_base
        yield empty


def _converted(number: int, seconds: float, to_image: Callable[[Any], Any], frame: object) -> Frame:
    return Frame(number, seconds, to_image(frame))


@contextmanager
def _stopping_on_signal(stop: threading.Event) -> Iterator[None]:
    """`stop` is set by Ctrl-C or SIGTERM, and when the block ends."""
    with on_signal(lambda _: stop.set()):
        try:
            yield
        finally:
            stop.set()
