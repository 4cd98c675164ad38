"""Slow launches, which the workers of pytest-xdist share."""

import os
from contextlib import contextmanager

from filelock import FileLock

from tests.commands import ROOT

ON_CPU = {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}


@contextmanager
def shared_folder(tmp_path_factory, name):
    """The same one for every worker, and for one at a time."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        yield folder
