"""A command's configuration, composed by Hydra from `configs/` and a list of overrides."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from difflib import get_close_matches
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sgp.checksums import stamp
from sgp.errors import SgpError

PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"  # wheel or checkout
SEARCH_PATH = "hydra.searchpath"
TEXT_KEYS = ("query",)  # their values are taken as typed, commas and all
# A path, or a name that may be one, is the text that was typed: 2026_10_01 is not a number.
PATH_KEY = re.compile(
    r"run_dir|model_dir|checkpoint|baseline|init_from|compare|predictions|boxes|images|graphs|input\.names"
    r"|data\.(store|images|cache|root|aliases|annotations\.\w+)"
    r"|(backbone|detector)\.(source|revision)|words\.(file|encoder)|logger\.(project|entity|group)"
)
# Keys may be added here, since the class or the reader that they configure checks them.
_OF_TRAINING = ("model.", "loss.", "optimizer.", "backbone.", "pyramid.", "pooler.", "augment.")
OPEN_SECTIONS = {"train": _OF_TRAINING, "reproduce": _OF_TRAINING, "preprocess": ("data.",)}

Config = dict[str, Any]


def compose(command: str, overrides: Sequence[str]) -> Config:
    """The configuration that `sgp COMMAND OVERRIDES` would get. It works inside anyone's own Hydra program too."""
    has_own_files = any(SEARCH_PATH in each for each in overrides)
    version = object() if has_own_files else tuple(map(stamp, CONFIGS.rglob("*.yaml")))
    with explained():
        config = _composed(command, tuple(overrides), version)
        OmegaConf.clear_cache(config)  # so that ${now:...} is read anew
        return plain(config, command, overrides)


@lru_cache(maxsize=256)
def _composed(command: str, overrides: tuple[str, ...], version: object) -> DictConfig:
    """Hydra takes a quarter of a second, and a table asks for the same ones often. `version` is that of the files."""
    hydras = GlobalHydra.instance()
    outer, hydras.hydra = hydras.hydra, None
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return hydra.compose(command, list(overrides))
    finally:
        GlobalHydra.instance().hydra = outer


def overrides_of(texts: Sequence[str], keys: Mapping[str, Any]) -> list[str]:
    """The overrides of a call in Python: texts as on the command line, and keywords, whose dicts are sections."""
    keys = dict(keys)
    folder = [search_path(keys.pop("config_dir"))] if "config_dir" in keys else []
    return [*folder, *map(quoted, texts), *(f"{key}={_literal(value)}" for key, value in flat(keys))]


def search_path(folder: str | os.PathLike[str]) -> str:
    """The override that adds a folder of the user's own config files."""
    if not (path := Path(folder).expanduser()).is_dir():
        raise SgpError(f"the config folder {folder} does not exist")
    return f"{SEARCH_PATH}=[{_literal(f'file://{path.resolve()}')}]"


def quoted(override: str) -> str:
    """Quote a path, so that it stays as typed, and any value that Hydra's grammar cannot read."""
    key, equals, value = override.partition("=")
    if not equals or key.startswith("-"):
        return override
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:
        return f"{key}={_in_quotes(value)}"
    if key in TEXT_KEYS and not isinstance(parsed._value, QuotedString):
        return f"{key}={_literal(value)}"
    if PATH_KEY.fullmatch(key.lstrip("+")) and value != "null" and not re.search(r"""^['"[]|\\|\$\{""", value):
        return f"{key}={','.join(map(_in_quotes, value.split(',')))}"  # commas still make a multirun's list
    return override


def command_line(command: str, keys: Mapping[str, object]) -> str:
    """A command that can be pasted into a shell."""

    def typed(key: str, text: str) -> str:
        return f"{key}={_literal(text) if ',' in text and PATH_KEY.fullmatch(key) else text}"

    return shlex.join(["sgp", command, *(typed(key, str(value)) for key, value in keys.items())])


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _literal(value: Any) -> str:
    """A Python value in Hydra's grammar. A store or a run stands for its path."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_literal, value))}]"
    if value is None or isinstance(value, bool | int | float):
        return "null" if value is None else str(value)
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(getattr(value, "path", value))
    return _in_quotes(text.replace("${", "\\${"))


def plain(config: DictConfig, command: str, overrides: Sequence[str]) -> Config:
    """Plain values, with every path as text and its ~ expanded. A key added with + that nothing reads is refused."""
    container = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(container, dict)
    values = {str(key): value for key, value in container.items()}
    added = {each.partition("=")[0][1:] for each in overrides if each.startswith("+")}
    for key, value in list(flat(values)):
        if key in added and not key.startswith(OPEN_SECTIONS.get(command, ())):
            raise SgpError(f"{key} is not a key of sgp {command}, so +{key} would change nothing")
        if PATH_KEY.fullmatch(key) and isinstance(value, str | int | float) and not isinstance(value, bool):
            values = merged(values, {key: os.path.expanduser(str(value))})  # noqa: PTH111  Path drops "./"
    for group in ("model", "pyramid", "pooler", "augment") if command == "train" else ():
        if values[group].get("name") != "none" and not {"name", "_target_"} <= values[group].keys():
            raise SgpError(f"the file that {group}= names must set {group}.name and {group}._target_, as sgp's own do")
    return values


def merged(config: Config, values: Mapping[str, Any]) -> Config:
    """A copy of the configuration with these values, which are under their dotted keys."""
    config = deepcopy(config)
    for key, value in values.items():
        *sections, name = key.split(".")
        reduce(lambda parent, section: parent.setdefault(section, {}), sections, config)[name] = value
    return config


def settings_of(section: Config, *without: str) -> Config:
    """A section without the keys that choose its class, and without these."""
    return {key: value for key, value in section.items() if key not in ("name", "_target_", *without)}


def flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, under its dotted key."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@contextmanager
def explained() -> Iterator[None]:
    """Turns an error of Hydra's into an `SgpError` that says, for a mistyped key or choice, what could stand there."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise SgpError(_explain(error)) from error


def _explain(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={choice} is not a choice; the choices are: {', '.join(error.options)}"
    headline = str(error).strip().splitlines()[0]
    cause = error.__cause__
    if isinstance(cause, OmegaConfBaseException) and isinstance(cause.parent_node, DictConfig):
        keys = [str(key) for key in cause.parent_node if key not in ("hydra", "_target_")]
        close = get_close_matches(str(cause.key), keys, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        return f"{cause.full_key} is not a key{hint}; the choices are: {', '.join(keys)}"
    if ambiguous := re.match(r"Ambiguous value for argument '(.*?)=(.*)'", headline):
        key, text = ambiguous[1], ambiguous[2].replace("'", "")
        return f"""{key}={text} has a comma: put it in quotes, as '{key}="{text}"', or add --multirun for a sweep"""
    if override := getattr(error, "override", None):
        return f"cannot read {override!r}: write key=value"
    if missing := re.match(r"Missing mandatory value: (\S+)", headline):
        return f"{missing[1]}=... is required"
    return headline
