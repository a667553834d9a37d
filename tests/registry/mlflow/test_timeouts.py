import os
import socket

import mlflow
import pytest

from coldchain_registry import Unavailable
from coldchain_registry.mlflow.tracking import Tracking
from tests.registry.shop import Shop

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


def test_a_silent_server_is_unavailable_and_one_with_no_health_page_is_not(s3_endpoint, monkeypatch):
    assert Tracking(s3_endpoint).uri == s3_endpoint
    monkeypatch.setenv(NAME, "1")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="does not answer"):
        Tracking(f"http://127.0.0.1:{silent.getsockname()[1]}")
