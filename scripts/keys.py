"""Write docs/keys.md, the reference of keys, from the files in configs/ and their comments."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
CONFIGS, PAGE = ROOT / "configs", ROOT / "docs/keys.md"
GLOBAL = "# @package _global_"
PREFIXES = {"visual_genome": "data.files."}  # the files that include it say where it goes
NOT_SETTINGS = ("defaults", "hydra", "name", "_target_", "architecture")
LONG_VALUES = ("urls", "url", "checksums", "checksum", "sha256")
OPENING = """# Keys

`python scripts/keys.py` writes this page from [configs/](../configs). A command has its own keys, those of the sections
that it builds on, and those of its choices. Add `--cfg job` to a command to see the values that it would get.
"""


def page() -> str:
    files = sorted(CONFIGS.glob("*.yaml"), key=lambda path: (not is_command(path), path.stem))
    parts = [OPENING, *(section(path, "##") for path in files)]
    for group, choices in groupby(sorted(CONFIGS.glob("*/*.yaml")), lambda path: path.parent.name):
        parts += [f"## {group}\n", *(section(path, "###") for path in choices)]
    return "\n".join(parts)


def is_command(path: Path) -> bool:
    return "  help:\n" in path.read_text(encoding="utf-8")


def title(path: Path) -> str:
    if path.parent != CONFIGS:
        return f"{path.parent.name}={path.stem}"
    return f"sgp {path.stem}" if is_command(path) else path.stem


def section(path: Path, level: str) -> str:
    text = path.read_text(encoding="utf-8")
    lines = text.removeprefix(GLOBAL + "\n").splitlines()
    opening = [*takewhile(is_comment, lines)]
    lines = lines[len(opening) :]
    is_nested = path.parent != CONFIGS and not text.startswith(GLOBAL)
    prefix = f"{path.parent.name}." if is_nested else PREFIXES.get(path.stem, "")
    mapping = yaml.compose("\n".join(lines))
    assert isinstance(mapping, yaml.MappingNode)
    table = [*rows(mapping, lines, prefix)]
    bases = [base(each, path) for each in yaml.safe_load(text).get("defaults", []) if each != "_self_"]
    paragraphs = [
        f"{level} {title(path)}",
        prose(opening),
        f"Builds on {', '.join(filter(None, bases))}." if bases else "",
        "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *table]) if table else "",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def base(entry: str | dict[str, str | None], path: Path) -> str:
    """A link for an entry of Hydra's defaults list. Hydra's own settings get none."""
    if isinstance(entry, str):
        name = entry.partition("@")[0]
        text = title((CONFIGS if name.startswith("/") else path.parent) / f"{name.lstrip('/')}.yaml")
    else:
        ((key, choice),) = entry.items()
        group = key.removeprefix("override ").lstrip("/")
        if group.startswith("hydra/"):
            return ""
        text = f"{group}={choice}" if choice else group
    return f"[`{text}`](#{text.replace('=', '').replace(' ', '-')})"


def rows(mapping: yaml.MappingNode, lines: list[str], prefix: str) -> Iterator[str]:
    """A key's meaning is in the comments above it and at the end of its value. A section has a row if it has any."""
    for key, value in mapping.value:
        if key.value in NOT_SETTINGS:
            continue
        above = [*takewhile(is_comment, reversed(lines[: key.start_mark.line]))][::-1]
        is_block = isinstance(value, yaml.CollectionNode) and not value.flow_style
        end = key.end_mark if is_block else value.end_mark
        meaning = prose([*above, *re.findall(r"^:?\s+(#.*)", lines[end.line][end.column :])])
        if key.value in LONG_VALUES:
            yield f"| `{prefix}{key.value}` | in the file | {meaning} |"
        elif isinstance(value, yaml.MappingNode):
            yield from [f"| `{prefix}{key.value}.*` | | {meaning} |"] * bool(meaning)
            yield from rows(value, lines, f"{prefix}{key.value}.")
        else:
            is_list = isinstance(value, yaml.SequenceNode)
            default = f"[{', '.join(each.value for each in value.value)}]" if is_list else value.value
            yield f"| `{prefix}{key.value}` | {'required' if default == '???' else f'`{default}`'} | {meaning} |"


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def prose(comments: list[str]) -> str:
    return " ".join(comment.strip().removeprefix("# ") for comment in comments).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
