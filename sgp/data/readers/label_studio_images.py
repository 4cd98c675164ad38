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
CLOUD = re.compile(r"(?:s3|gs|azure-blob)://[^/]*(.*)")  # its key is not percent-encoded
UPLOAD = re.compile(r".*\bupload/(\d+/)?([0-9a-f]{8}-)?")  # an upload gets its project's folder and a random prefix


def image_addresses(data: Mapping[str, Any], tags: list[str], where: str) -> dict[tuple[str, int], str]:
    """The paths in a task's `data`, by the name of the <Image> tag that shows each, and by page.

    An export does not say which key a tag shows. It is the one of the tag's name, or the only one that is likely.
    """
    listed = {key: value if isinstance(value, list) else [value] for key, value in data.items()}
    paths = {
        key: [_path(each) for each in value if isinstance(each, str) and each.strip()] for key, value in listed.items()
    }
    likely = [key for key in paths if paths[key] and (key == "image" or paths[key][0].lower().endswith(IMAGE_SUFFIXES))]
    if "image" in likely and len(tags) <= 1:
        likely = ["image"]
    addresses: dict[tuple[str, int], str] = {}
    for tag in tags or ["image"]:
        if not paths.get(tag) and len(likely) != 1:
            raise SgpError(
                f"{where}['data'] must name one image, or have the key {tag!r} for the <Image> tag of that name; "
                f"its keys are: {first_few(data) or 'none'}"
            )
        addresses |= {(tag, page): path for page, path in enumerate(paths.get(tag) or paths[likely[0]])}
    return addresses


def find_images(addresses: Set[str], images: Path) -> dict[str, str]:
    """Each address's file in the folder `images`. One that is not found keeps its path, less the leading slash."""
    files = list(image_files(images))
    found = match_paths(addresses, files)
    names = {file: _as_uploaded(PurePosixPath(file).name) for file in files}
    counts, originals = Counter(names.values()), {name: file for file, name in names.items()}
    uploads = {address: UPLOAD.sub("", address) for address in addresses - found.keys() if UPLOAD.match(address)}
    found |= {address: originals[name] for address, name in uploads.items() if counts[name] == 1}
    return {
        address: found.get(address, address if (images / address).is_file() else address.lstrip("/"))
        for address in addresses
    }


def _path(address: str) -> str:
    """Of a local file, an upload, a cloud object or a web address; a plain path stays as it is."""
    if LOCAL_FILES in address:
        address = unquote(address.partition(LOCAL_FILES)[2])
    elif key := CLOUD.match(address):
        address = key[1]
    elif url := re.match(r"(?:\w+://[^/]*|(?=/data/upload/))([^?]*)", address):
        address = unquote(url[1])
    return normalize_path(address)


def _as_uploaded(name: str) -> str:
    """Django, on which Label Studio is built, turns spaces into underscores and drops most punctuation."""
    return re.sub(r"[^-\w.]", "", normalize_path(name).replace(" ", "_"))
