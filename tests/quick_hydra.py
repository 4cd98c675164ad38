"""Hydra reads and merges the same files for every command, which takes longer than a small training does."""

import pickle
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository

from sgp.api.config import CONFIGS

_remembered = {}


def remember_configs():
    """Overrides are still applied each time, and a change in a config folder of the user's is noticed."""
    load, merge = ConfigRepository.load_config, ConfigLoaderImpl._compose_config_from_defaults_list

    def loaded(repo, config_path):
        return _once(repo, config_path, lambda: load(repo, config_path))

    def merged(loader, defaults, repo):
        files = tuple((each.config_path, each.package) for each in defaults)
        return _once(repo, files, lambda: merge(loader, defaults, repo))

    ConfigRepository.load_config, ConfigLoaderImpl._compose_config_from_defaults_list = loaded, merged


def _once(repo, key, make):
    folders = [Path(source.path) for source in repo.get_sources() if source.scheme() == "file"]
    own = [file for folder in folders if folder != CONFIGS for file in folder.rglob("*.yaml")]
    key = key, *folders, *((file, file.read_bytes()) for file in own)
    if key not in _remembered:
        _remembered[key] = pickle.dumps(make())
    return pickle.loads(_remembered[key])
