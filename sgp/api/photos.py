"""`sgp photos`: scene graphs for a folder of photographs, with no data set of the user's.

OWL-ViT finds and labels the boxes. The relations come from a model that is trained once, on VRD's annotations alone.
"""

import logging
from pathlib import Path

from filelock import FileLock

from sgp.api import config_merge
from sgp.api.config import Config, compose, merged, overrides_of
from sgp.api.predict import WrittenGraphs, predict
from sgp.api.preprocess import preprocess
from sgp.api.train import train
from sgp.apps.predict.live import is_live
from sgp.data.download import Remote, fetch
from sgp.errors import SgpError
from sgp.runs.run import RECORD, Run
from sgp.settings import UserPath, typed

log = logging.getLogger(__name__)

OWN_KEYS = ("vrd", "model_dir")
VRD_BYTES = 5_600_000


def photos(config: Config) -> WrittenGraphs | None:
    if config["checkpoint"] is not None:
        raise SgpError("sgp photos trains its own model; use sgp predict with checkpoint=")
    images = config["images"]
    if not (images and (is_live(str(images)) or typed(UserPath, images, "images").exists())):
        raise SgpError(f"images={config['images'] or ''}: name a photograph, or a folder of them")
    run = _relation_model(config, typed(UserPath, config["model_dir"], "model_dir").expanduser())
    return predict({key: value for key, value in config.items() if key not in OWN_KEYS} | {"checkpoint": str(run)})


def _relation_model(config: Config, folder: Path) -> Path:
    """Its run directory. Whatever an earlier call finished is kept: the downloads, and the epochs of training."""
    run, store = folder / "run", folder / "vrd.h5"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if (run / RECORD).exists() and Run.open(run).record.finished:
            return run
        log.info("Training a relation model on the annotations of VRD (Lu et al., 2016), once, in %s", run)
        url, size = config["vrd"]["url"].rstrip("/"), VRD_BYTES / len(config["vrd"]["sha256"])
        remotes = {
            f"{name}.json": typed(
                Remote, {"urls": f"{url}/{name}.json", "checksums": f"sha256:{checksum}", "size": size}, "vrd"
            )
            for name, checksum in config["vrd"]["sha256"].items()
        }
        fetch(remotes, folder / "vrd")
        keys = {"data": {"root": folder / "vrd", "store": store}, "report": False}
        preprocess(compose("preprocess", overrides_of(["data=vrd"], keys)))
        overrides = overrides_of(["experiment=photos", "resume=true"], {"data": {"store": store}, "run_dir": run})
        machine = [key for key in config_merge.RUNTIME_KEYS if key.startswith("trainer.")]
        return train(merged(compose("train", overrides), config_merge.picked(config, machine)), overrides).path
