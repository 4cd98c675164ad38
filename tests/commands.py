"""Running the commands as a user does."""

import contextlib
import io
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from hydra._internal.hydra import Hydra

from sgp.cli import main

ROOT = Path(__file__).resolve().parents[1]
SMALL = ("model.width=32", "logger=none")  # for any model that has a width


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line that a refusal ends with."""
        assert self.status != 0
        line = self.err.strip().splitlines()[-1]
        assert line.startswith("error: ") and "Error executing job" not in self.err
        return line


def sgp(*arguments, check=True):
    """`sgp ARGUMENTS` in this process, which saves importing torch each time."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["sgp", *map(str, arguments)]),
        mock.patch.object(Hydra, "get_mode", return_value=None),  # it would compose the configuration a second time
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            if isinstance(stop.code, str):
                print(stop.code, file=err)
            status = 1 if isinstance(stop.code, str) else stop.code or 0
    assert not (check and status), err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())
