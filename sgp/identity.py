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
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from symtable import SymbolTable, symtable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from sgp.checksums import checksum

LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}  # of any other environment that this one builds on
OURS = ("sgp", "torch", "torchvision")  # never the user's, wherever they lie
Code = type | FunctionType


def identity(*parts: Any) -> str:
    """Equal for equal parts, wherever they lie, and else different. Each part counts by its content:

    - settings: JSON values and dataclasses;
    - data: arrays, and a `Path`, which stands for the bytes of its file, or of all the files in its folder;
    - weights: tensors, as in a `state_dict()`;
    - code: a class or a function stands for its source, so that editing a model in a checkout counts too. One of
      torch's stands for its name.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_content).encode()).hexdigest()[:16]


def is_users(code: Code) -> bool:
    return code.__module__.partition(".")[0] not in OURS


def _content(part: Any) -> Any:
    if isinstance(part, Code):
        return (
            sorted(_sources(part, part.__module__.partition(".")[0], set()))
            if is_users(part)
            else _library_sources(part)
        )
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


@cache
def _library_sources(code: Code) -> list[str]:
    return [code.__name__, *sorted(_sources(code, "sgp", set()))]


def _sources(code: Code, package: str, seen: set[object]) -> Iterator[str]:
    """Its source, and that of the user's classes, functions and constants that it names.

    So comments, layout and the other classes of its file do not count.
    """
    module = sys.modules.get(code.__module__)
    if code not in seen and module and _is_own(module, package):
        seen.add(code)
        for statement in _statements(code):
            yield from _with_named(statement, module, package, seen)


def _with_named(statement: ast.stmt, module: ModuleType, package: str, seen: set[object]) -> Iterator[str]:
    yield (source := ast.unparse(statement))
    names = set(_global_names(symtable(source, "", "exec"))) & vars(module).keys()
    for node in ast.walk(statement):
        if place := _place(node, module, names):
            yield from _definition(*place, package, seen)


def _definition(module: ModuleType, name: str, package: str, seen: set[object]) -> Iterator[str]:
    """Of a global name. A list or a dict may change as the program runs, so it counts as it was written."""
    if (module, name) in seen or not _is_own(module, package):
        return
    seen.add((module, name))
    value = inspect.unwrap(vars(module)[name])
    if isinstance(value, Code):
        yield from _sources(value, package, seen)
    elif isinstance(value, bool | int | float | str):
        yield f"{name} = {value!r}"
        return
    for statement in _statements(module):
        if isinstance(statement, ast.ImportFrom):
            origin = sys.modules.get(resolve_name("." * statement.level + (statement.module or ""), module.__package__))
            for alias in statement.names:
                if origin and name == (alias.asname or alias.name) and alias.name in vars(origin):
                    yield from _definition(origin, alias.name, package, seen)
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and name in _assigned(statement):
            yield from _with_named(statement, module, package, seen)


def _statements(code: Code | ModuleType) -> list[ast.stmt]:
    if isinstance(code, type):  # inspect would parse the whole module anew for each class
        of_module = _statements(sys.modules[code.__module__])
        if found := [each for each in of_module if isinstance(each, ast.ClassDef) and each.name == code.__qualname__]:
            return [*found]
    try:
        return _parsed(inspect.getsource(code))
    except (OSError, TypeError, SyntaxError):  # defined at a prompt
        return []


@cache
def _parsed(source: str) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(source)).body


def _assigned(statement: ast.stmt) -> list[str]:
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _global_names(scope: SymbolTable) -> Iterator[str]:
    """Not a function's own variables, which a script may also use for something else."""
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and (symbol.is_global() or scope.get_type() != "function"):
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _global_names(inner)


def _place(node: ast.AST, module: ModuleType, names: set[str]) -> tuple[ModuleType, str] | None:
    """The module and the global name that `name` or `other_module.name` stands for."""
    if isinstance(node, ast.Name) and node.id in names and not node.id.startswith("__"):
        return module, node.id
    if isinstance(node, ast.Attribute) and (outer := _place(node.value, module, names)):
        owner = vars(outer[0])[outer[1]]
        return (owner, node.attr) if isinstance(owner, ModuleType) and node.attr in vars(owner) else None
    return None


def _is_own(module: ModuleType, package: str) -> bool:
    """For the user's code, all but sgp and the installed libraries. For sgp's, the models and the transforms."""
    if package == "sgp":
        return module.__name__.startswith(("sgp.models.", "sgp.data.transforms"))
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    is_library = top in OURS or not file or file.startswith(LIBRARIES) or LIBRARY_FOLDERS & {*Path(file).parts}
    return top == package or not is_library
