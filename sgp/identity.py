"""What a result depends on, as one short name. Caches, runs, a table's rows and resumed predictions all use it."""

import ast
import dataclasses
import hashlib
import inspect
import json
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from sgp.checksums import checksum

LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
Code = type | FunctionType


def identity(*parts: Any) -> str:
    """Equal for equal parts, wherever they lie, and else different. Each part counts by its content:

    - settings: JSON values and dataclasses;
    - data: arrays, and a `Path`, which stands for the bytes of its file, or of all the files in its folder;
    - weights: tensors, as in a `state_dict()`;
    - code: a class or a function of the user's stands for its source. One of sgp's stands for its name.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_content).encode()).hexdigest()[:16]


def is_users(code: Code) -> bool:
    return code.__module__.partition(".")[0] not in ("sgp", "torch", "torchvision")


def _content(part: Any) -> Any:
    if isinstance(part, Code):
        return sorted(_sources(part, part.__module__.partition(".")[0], set())) if is_users(part) else part.__name__
    if dataclasses.is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.compare}
    if isinstance(part, Path):
        if part.is_dir():
            return {path.name: path for path in part.iterdir() if not path.name.startswith(".")}
        return checksum(part) if part.is_file() else None
    array = np.ascontiguousarray(part.detach().cpu() if hasattr(part, "detach") else part)
    if array.dtype.hasobject:
        raise TypeError(f"a {type(part).__name__} has no identity")
    return array.shape, hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()


def _sources(code: Code, package: str, seen: set[Code]) -> Iterator[str]:
    """Its source, and that of the user's classes, functions and constants that it names.

    So comments, layout and the other classes of its file do not count.
    """
    module = sys.modules.get(code.__module__)
    if code in seen or module is None or not _is_own(module, package):
        return
    seen.add(code)
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, TypeError, SyntaxError):  # defined at a prompt
        return
    yield ast.unparse(tree)
    for node in ast.walk(tree):
        value = _named(node, module, package)
        if isinstance(value, Code):
            yield from _sources(value, package, seen)
        elif isinstance(value, bool | int | float | str | tuple) and " at 0x" not in repr(value):
            yield f"{ast.unparse(node)} = {value!r}"


def _named(node: ast.AST, module: ModuleType, package: str) -> object:
    """What `name` or `other_module.name` means in a module."""
    if isinstance(node, ast.Name) and not node.id.startswith("__"):
        return vars(module).get(node.id)
    if isinstance(node, ast.Attribute) and isinstance(owner := _named(node.value, module, package), ModuleType):
        return vars(owner).get(node.attr) if _is_own(owner, package) else None
    return None


def _is_own(module: ModuleType, package: str) -> bool:
    """As against sgp and the installed libraries. The user's package may be installed too."""
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    return top == package or (top != "sgp" and file is not None and not file.startswith(LIBRARIES))
