"""Finding a source's files by their names, and what to say of a folder that lacks them."""

import re
from pathlib import Path

from sgp.data.preprocess.source import folder
from sgp.errors import SgpError, first_few

LAYOUTS = {  # by the value of `data=`: patterns for its main files
    "coco": ("*/_annotations.coco.json", "*_relations.json", "rel.json"),
    "label_studio": ("project-*.json", "export.json"),
    "vg150": ("VG-SGG*.h5",),
    "vg_raw": ("relationships.json",),
    "gqa": ("*sceneGraphs.json",),
    "psg": ("psg*.json",),
    "open_images": ("*vrd*.csv",),
    "vrd": ("annotations_t*.json",),
}
SPLIT_NAMES = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def visible(root: Path, pattern: str) -> list[Path]:
    """The matches in order of name, without hidden files such as macOS's `._NAME`."""
    return sorted(path for path in root.glob(pattern) if not path.name.startswith("."))


def split_in_name(name: str) -> str | None:
    """The split that a name such as `oidv6-validation-annotations-vrd.csv` speaks of, if there is exactly one."""
    splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def split_files(root: Path | None, pattern: str, needed: str, *, named: bool = False) -> tuple[Path, dict[str, Path]]:
    """The folder and each split's file, where `data.root` is one file or a folder with files that match `pattern`.

    A file whose name speaks of no split is train; or, in a folder and with `named`, it is passed over.
    """
    if root is not None and root.is_file():
        return root.parent, {split_in_name(root.name) or "train": root}
    root, files = folder(root, "data.root"), dict[str, Path]()
    for path in (path for path in visible(root, pattern) if split_in_name(path.name) or not named):
        if files.setdefault(split := split_in_name(path.name) or "train", path) != path:
            raise SgpError(f"both {files[split]} and {path} could be the {split} split: name one as data.root=FILE")
    if not files:
        raise unknown_layout(root, needed, "data.root=FILE names another file")
    return root, files


def unknown_layout(root: Path, needed: str, hint: str = "") -> SgpError:
    """The error for a folder that lacks `needed`: what it holds instead, and the layouts that are read."""
    entries = [path.name + "/" * path.is_dir() for path in visible(root, "*")]
    found = [
        f"{path.relative_to(root)} is read by data={source} data.root={path.parents[pattern.count('/')]}."
        for source, patterns in LAYOUTS.items()
        for pattern in patterns
        for path in (visible(root, pattern) or visible(root, f"*/{pattern}"))[:1]
    ]
    layouts = "; ".join(f"data={source} ({' or '.join(patterns)})" for source, patterns in LAYOUTS.items())
    lacks = f"{root} has no {needed}{f': {hint}' if hint else ''}. It holds {first_few(entries, 8) or 'nothing'}."
    return SgpError(" ".join([lacks, *(found or [f"The layouts that are read: {layouts}"])]))
