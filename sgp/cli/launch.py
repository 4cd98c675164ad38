"""Start a command under Hydra, and turn a user's mistake into one line."""

import ctypes
import gc
import importlib
import io
import logging
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from sgp.api.config import CONFIGS, SEARCH_PATH, explained, plain, quoted, search_path
from sgp.cli.paths import check_paths
from sgp.errors import SgpError

GROUPS = "data|model|backbone|pyramid|pooler|augment|logger|loss|optimizer"


def launch(command: str) -> None:
    """Compose `configs/COMMAND.yaml` with the command line, and give it to `sgp.cli.COMMAND.run`."""

    show_tracebacks, failed = os.environ.get("HYDRA_FULL_ERROR") == "1", []
    results: list[object] = []  # of a multirun's jobs
    endings: list[Callable[[], None]] = []
    launcher = platform.node(), os.getpid()

    @contextmanager
    def reported() -> Iterator[None]:
        try:
            with explained():
                yield
        except (SgpError, OSError) as error:
            if show_tracebacks or (platform.node(), os.getpid()) != launcher:
                raise  # a launcher's worker, such as submitit's, can report a failure in no other way
            failed.append(error)
            if not isinstance(error, BrokenPipeError):
                print("error:", " ".join(str(error).splitlines()), file=sys.stderr)

    @hydra.main(version_base="1.3", config_path=str(CONFIGS), config_name=command)
    def job(config: DictConfig) -> None:
        with reported():  # here, so that Hydra adds no line of its own, and a multirun's other jobs go on
            if not logging.getLogger("sgp").handlers:  # in a launcher's worker
                _log_to_stderr()
            state = HydraConfig.get()
            values = plain(config, command, state.overrides.task)
            if values.get("run_dir") == "":
                raise SgpError("run_dir= is empty")
            is_multirun, folder = state.mode == RunMode.MULTIRUN, values.get("run_dir")
            if is_multirun and folder is not None:
                values["run_dir"] = f"{values['run_dir']}/{state.job.num}"
            overrides = [
                *(each for each in state.overrides.hydra if each.startswith(SEARCH_PATH)),
                *state.overrides.task,
            ]
            check_paths(command, values)
            module = _imported(f"sgp.cli.{command}")  # late, for a quick --help
            results.append(module.run(values, overrides))
            if is_multirun and hasattr(module, "conclude"):
                endings.append(partial(module.conclude, results, values, folder or state.sweep.dir))

    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors, not print them
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would take only the local code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    _log_to_stderr()
    keep_freed_memory()
    try:
        with reported():
            sys.argv[1:] = _for_hydra(command, sys.argv[1:])
            job()
            if len(endings) > 1:
                endings[0]()
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        sys.exit(130)
    finally:
        if not show_tracebacks:
            del os.environ["HYDRA_FULL_ERROR"]
    if failed:
        sys.exit(1)


def _imported(name: str) -> ModuleType:
    """Without garbage collection, which frees nothing of a module, and would take a fifth of the start-up."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def _for_hydra(command: str, arguments: Sequence[str]) -> list[str]:
    """The command line as Hydra needs it. `--config-dir` becomes an override, so that it reaches a table's rows too."""
    changed: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if re.fullmatch(f"({GROUPS})=null", argument):
            raise SgpError(f"{argument} is not a choice; backbone and logger can be none")
        if re.fullmatch(r"~\w+(=.*)?", argument):
            raise SgpError(f"{argument} removes a key that is needed; backbone and logger can be none")
        if folder := re.fullmatch("(?:--config-dir|-cd)(?:=(.*))?", argument):
            changed.insert(0, search_path(folder[1] or next(remaining, ".")))
        elif command == "reproduce" and argument.startswith("model."):  # its rows differ, so it checks these itself
            changed.append(f"++{quoted(argument)}")
        else:
            changed.append(quoted(argument))
    return sorted(changed, key=lambda argument: argument not in ("-m", "--multirun"))  # no key may follow it


def keep_freed_memory() -> None:
    """Otherwise glibc hands each large tensor back to the system, and a quarter of a step goes to page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting, size in (trim_threshold, 2**30), (mmap_threshold, 2**27):
            ctypes.CDLL(None).mallopt(setting, size)


def _log_to_stderr() -> None:
    """A line marked `once`, such as the device's, is not repeated for each row of a table."""
    logger, handler, said = logging.getLogger("sgp"), logging.StreamHandler(), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        if not getattr(record, "once", False):
            return True
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    handler.addFilter(is_new)
    logger.handlers = [handler]
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
