import shutil
from urllib.parse import urlsplit

import pytest
import requests

from scripts.make_standin import make_standin
from tests.data.server import serving


@pytest.fixture(autouse=True)
def _local_and_in_an_empty_folder(tmp_path, monkeypatch):
    """A test that forgets to override an address fails before it connects."""
    get = requests.get

    def local_get(url, **options):
        assert urlsplit(url).hostname == "127.0.0.1", url
        return get(url, **options)

    monkeypatch.setattr(requests, "get", local_get)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def _standin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standin")
    make_standin(folder, 20, images=True, captions=True)
    return folder


@pytest.fixture
def standin(_standin, tmp_path):
    """A Visual Genome folder of 20 generated images, for the test to alter."""
    return shutil.copytree(_standin, tmp_path / "genome")
