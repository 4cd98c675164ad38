"""The progress bar of all long work. It is drawn only on a terminal, so a log file stays readable."""

import logging
import sys
from io import StringIO
from typing import TYPE_CHECKING, Any

import tqdm as library

log = logging.getLogger(__name__)

ESTIMATE_AFTER = 10  # seconds of work, from which the rest is estimated
LONG = 60  # seconds; shorter work gets no estimate

_Base = library.tqdm[Any] if TYPE_CHECKING else library.tqdm


class tqdm(_Base):  # type: ignore[misc, valid-type]
    """tqdm's bar, with its arguments. Long work also logs, once and early, how long it will take."""

    def __init__(self, *args: Any, disable: bool | None = False, after: float | None = 0, **kwargs: Any) -> None:
        """`after` is the work that follows this bar's, in its units; with None, no estimate is logged."""
        self.after, self.on_terminal = after, sys.stderr.isatty()
        super().__init__(*args, disable=bool(disable), **kwargs | ({} if self.on_terminal else {"file": StringIO()}))

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        elapsed, done = self.format_dict["elapsed"], self.n - self.initial
        if self.after is not None and self.total and done and elapsed >= ESTIMATE_AFTER:
            remaining, scope = (self.total - self.n + self.after) * elapsed / done, " in all" * bool(self.after)
            self.after = None
            if remaining >= LONG:
                with self.external_write_mode(file=sys.stderr, nolock=True):
                    log.info("%s: about %s to go%s", self.desc, duration(remaining), scope)
        return self.on_terminal and super().display(msg, pos)


def duration(seconds: float) -> str:
    hours, minutes = divmod(max(round(seconds / 60), 1), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
