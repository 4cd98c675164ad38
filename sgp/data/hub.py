"""Pretrained checkpoints, by hub id or in a folder. No code that comes with one is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from sgp import files
from sgp.errors import SgpError, first_few
from sgp.identity import identity

PROCESSOR = "preprocessor_config.json"
OWL_TYPES = ("owlvit", "owlv2")


@contextmanager
def loading(source: str) -> Iterator[None]:
    """Turns a failure into one line. Loading draws no random numbers, so a run does not depend on what was cached."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except SgpError:
        raise
    except Exception as error:  # the hub, safetensors, timm and transformers each have errors of their own
        cause = str(error).strip().partition("\n")[0]
        raise SgpError(
            f"cannot load {source}, which must be a hub id within reach or a folder ({cause}). "
            "backbone.source=DIR, or detector.source=DIR, names a local copy"
        ) from error


def file(source: str, name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name, revision=revision))


def read_json(source: str, name: str, revision: str | None) -> dict[str, Any]:
    """Empty if the checkpoint has no such file."""
    if name == PROCESSOR and "pretrained_cfg" in read_json(source, "config.json", revision):
        return {}  # timm's preprocessing is in config.json, so a cache that timm filled knows of no other file
    with loading(source):
        path = _file_if_any(source, name, revision)
        return files.read_json(path) if path and path.is_file() else {}


def _file_if_any(source: str, name: str, revision: str | None) -> Path | None:
    """None if a hub or a mirror answers that there is no such file, or once did. Having no answer is an error."""
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    try:
        return file(source, name, revision)
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        is_404 = isinstance(cause := error.__cause__, HfHubHTTPError) and cause.response.status_code == 404
        if is_404 or try_to_load_from_cache(source, name, revision=revision) is _CACHED_NO_EXIST:
            return None
        raise


def pin_revision(source: str, revision: str | None) -> str | None:
    """The commit that a hub model's branch or tag means today. A folder has none."""
    if Path(source).is_dir():
        return None
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    with loading(source):
        return file(source, "config.json", revision).parent.name


def weights_checksum(source: str, revision: str | None) -> str | None:
    """The same for a hub model and a copy of its files. None for a hub model that is not in one safetensors file."""
    with loading(source):
        if not (single := _file_if_any(source, "model.safetensors", revision)):
            return None
        others = (path for path in single.parent.iterdir() if path.suffix in (".safetensors", ".bin", ".pth"))
        return identity([single] if single.exists() else sorted(others))


def load_pretrained(auto_class: str, source: str, revision: str | None, unused: tuple[str, ...] = ()) -> Any:
    """A transformers model in fp32. The checkpoint must have every weight, but those whose names begin as `unused`."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the checkpoint's spare weights
    transformers.logging.disable_progress_bar()
    try:
        with loading(source):
            model, report = getattr(transformers, auto_class).from_pretrained(
                source,
                revision=revision,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
        raise SgpError(
            f"{source} is not a trained {type(model).__name__}: it has no weights for {first_few(missing, 2)}"
        )
    return model.eval()
