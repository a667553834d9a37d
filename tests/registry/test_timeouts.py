import os

import mlflow
import pytest

from tests.custody.shop import Shop

NAME = "MLFLOW_HTTP_REQUEST_TIMEOUT"


@pytest.mark.parametrize(("users", "during", "after"), [(None, "900", "9"), ("60", "60", "60")])
def test_a_download_may_take_longer_than_a_request(services, monkeypatch, tmp_path, users, during, after):
    monkeypatch.setenv(NAME, users) if users else monkeypatch.delenv(NAME, raising=False)
    Shop(services).source()
    seen, download = [], mlflow.artifacts.download_artifacts
    monkeypatch.setattr(
        mlflow.artifacts, "download_artifacts", lambda *a, **k: seen.append(os.environ[NAME]) or download(*a, **k)
    )
    services.tracking.download(*services.tracking.versions("m"), tmp_path / "copy")
    assert (seen, os.environ[NAME]) == ([during], after)
