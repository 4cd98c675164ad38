"""A run in a Hugging Face repository. Only its three data files are downloaded, and none of them is executed."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from sgp.errors import SgpError

log = logging.getLogger(__name__)

# Path has made one slash of the two in hf://.
REPOSITORY = re.compile(r"(?P<prefix>hf:/)?(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


def repository_of(path: Path) -> re.Match[str] | None:
    """Without the prefix hf://, a name whose OWNER is a folder here, or is "runs", is taken for a mistyped path."""
    name = REPOSITORY.fullmatch(path.as_posix())
    return name if name and (name["prefix"] or not (name["owner"] == "runs" or Path(name["owner"]).exists())) else None


def local_run(path: Path) -> Path:
    """`path` itself; or, if it is OWNER/NAME[@REVISION] of a repository, that run's folder in the hub's cache."""
    if not (name := repository_of(path)):
        return path
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name["id"], "run.json", revision=name["revision"])).parent
        commit = folder.name  # so that all three files are of one version
        hf_hub_download(name["id"], "best.pt", revision=commit)
        with suppress(EntryNotFoundError):  # prediction does not need it
            hf_hub_download(name["id"], "config.yaml", revision=commit)
    except Exception as error:  # the hub and its HTTP client each have errors of their own
        cause = " ".join(str(error).split())[:300]
        raise SgpError(
            f"{path} is not a run directory, nor a Hugging Face repository within reach that has run.json and best.pt "
            f"({cause})"
        ) from error
    log.info("Using %s from the Hugging Face Hub, at commit %s", name["id"], commit)
    return folder
