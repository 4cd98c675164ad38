"""From plain configuration values to typed arguments, with one-line errors."""

import importlib
import inspect
import reprlib
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from sgp.errors import SgpError, first_few

T = TypeVar("T")
Fraction = Annotated[float, Field(ge=0, lt=1)]
UserPath = Annotated[Path, BeforeValidator(lambda text: Path(str(text)).expanduser())]  # YAML reads 2026 as a number
MinScore = Annotated[float, Field(ge=0, le=1)]
Debias = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


_adapter = cache(TypeAdapter)


def typed(kind: Any, value: Any, key: str) -> Any:
    """`value` as a `kind`, such as a dataclass, an enum or `Path | None`. `key` names it in the error."""
    return validated(kind, value, key, is_key=True)


def validated(kind: Any, value: Any, where: str, *, is_key: bool = False) -> Any:
    """The error has the first fault's place, in a file or among the keys; what is there; and what should be."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
    for part in first["loc"]:  # its last parts may name a missing key, or one of several allowed types
        if part not in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            break
        where, value = f"{where}{'.' * bool(where)}{part}" if is_key else f"{where}[{part!r}]", value[part]
    if first["type"] == "missing" and isinstance(value, dict):
        raise SgpError(f"{where} has no {first['loc'][-1]!r}; its keys are: {first_few(value, 12) or 'none'}")
    if first["type"] in ("missing", "too_long"):
        amount = "few" if first["type"] == "missing" else "many"
        raise SgpError(f"{where} is {reprlib.repr(value)}, which has too {amount} values")
    if not (should := first["msg"].partition("should ")[2]):
        raise SgpError(f"{where}: {first['msg'].removeprefix('Value error, ')}")
    shown = "null" if first["input"] is None else first["input"] if is_key else reprlib.repr(first["input"])
    raise SgpError(f"{where}={shown}: it should {should}" if is_key else f"{where} is {shown}, but it should {should}")


def find_class(target: str, base: type[T], key: str) -> type[T]:
    """The subclass of `base` that `target` names, as module.Class.

    A run directory may supply that name, so only modules in `sgp.models` and `sgp.data` are imported for it.
    """
    module, _, name = target.rpartition(".")
    if module.startswith(("sgp.models.", "sgp.data.")):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise SgpError(f"the {key} {target} cannot be imported: {error}") from error
    if module not in sys.modules:
        raise SgpError(f"the {key} {target} is not part of sgp: import its module first, with imports=[{module}]")
    found = vars(sys.modules[module]).get(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SgpError(f"the {key} {target} is not a subclass of {base.__module__}.{base.__name__}")
    return found


def call(target: Callable[..., T], *args: Any, settings: Mapping[str, Any], key: str) -> T:
    """Call a function or a class with `settings` as its keyword-only arguments, each checked against its type."""
    return target(*args, **checked(target, settings, key))


def checked(target: Callable[..., Any], settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`settings` in the types of the target's keyword-only arguments."""
    function = target.__init__ if inspect.isclass(target) else target
    hints = get_type_hints(function, include_extras=True)
    known = {name: p for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY}
    if unknown := [name for name in settings if name not in known]:
        raise SgpError(f"{key}.{unknown[0]} is not a setting; the choices are: {', '.join(known) or 'none'}")
    if missing := [name for name, p in known.items() if p.default is p.empty and name not in settings]:
        raise SgpError(f"{key}.{missing[0]} needs a value")
    return {name: typed(hints.get(name, Any), settings[name], f"{key}.{name}") for name in settings}
