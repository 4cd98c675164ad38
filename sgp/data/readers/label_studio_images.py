"""From the addresses in Label Studio's tasks to the user's image files. Nothing is downloaded."""

import re
from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from sgp.data.external.file_names import match_paths, normalize_path
from sgp.data.images import IMAGE_SUFFIXES
from sgp.data.preprocess.image_sizes import image_files
from sgp.errors import SgpError, first_few

LOCAL_FILES = "/data/local-files/?d="
UPLOAD = re.compile(r".*\bupload/(\d+/)?([0-9a-f]{8}-)?")  # an upload gets its project's folder and a random prefix


def image_address(data: Mapping[str, Any], where: str) -> str:
    """The path in a task's `data`: under the key `image`, or else its only value that names an image."""
    paths = {key: _path(value) for key, value in data.items() if isinstance(value, str) and value.strip()}
    images = [path for path in paths.values() if path.lower().endswith(IMAGE_SUFFIXES)]
    if "image" not in paths and len(images) != 1:
        raise SgpError(
            f"{where}['data'] must name one image, best as 'image'; its keys are: {first_few(data) or 'none'}"
        )
    return paths.get("image") or images[0]


def find_images(addresses: Set[str], images: Path) -> dict[str, str]:
    """Each address's file in the folder `images`. One that is not found keeps its path, less the leading slash."""
    files = list(image_files(images))
    found = match_paths(addresses, files)
    uploads = _unique(
        {address: UPLOAD.sub("", address) for address in addresses - found.keys() if UPLOAD.match(address)}
    )
    originals = _unique({file: _as_uploaded(PurePosixPath(file).name) for file in set(files) - set(found.values())})
    found |= {address: originals[name] for name, address in uploads.items() if name in originals}
    return {
        address: found.get(address, address if (images / address).is_file() else address.lstrip("/"))
        for address in addresses
    }


def _path(address: str) -> str:
    """Of a local file, an upload, a cloud object or a web address; a plain path stays as it is."""
    if LOCAL_FILES in address:
        address = unquote(address.partition(LOCAL_FILES)[2])
    elif url := re.match(r"(?:\w+://[^/]*|(?=/data/upload/))([^?]*)", address):
        address = unquote(url[1])
    return normalize_path(address)


def _as_uploaded(name: str) -> str:
    """Django, on which Label Studio is built, turns spaces into underscores and drops most punctuation."""
    return re.sub(r"[^-\w.]", "", normalize_path(name).replace(" ", "_"))


def _unique(names: Mapping[str, str]) -> dict[str, str]:
    """The inverse of a mapping, for the values that occur once."""
    counts = Counter(names.values())
    return {name: path for path, name in names.items() if counts[name] == 1}
