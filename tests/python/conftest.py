import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has an empty cache of compiled code."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DAVIT_CACHE", str(folder))
    return folder
