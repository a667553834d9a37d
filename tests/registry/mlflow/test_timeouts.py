import os
import socket
import subprocess
import sys
import threading

import mlflow
import pytest

import coldchain
from coldchain_registry import Unavailable
from coldchain_registry.mlflow.runs import transferring
from coldchain_registry.mlflow.tracking import Tracking
from tests.registry.shop import Shop

NAME = "MLFLOW_HTTP_REQUEST_TIMEOUT"


@pytest.mark.parametrize(
    ("users", "request_", "transfer"), [(None, "9", "900"), *[(n, n, n) for n in ("9", "60", "900")]]
)
def test_a_download_may_take_longer_than_a_request(services, monkeypatch, tmp_path, users, request_, transfer):
    monkeypatch.setenv(NAME, users) if users else monkeypatch.delenv(NAME, raising=False)
    Shop(services).source()
    seen, download = [], mlflow.artifacts.download_artifacts
    monkeypatch.setattr(
        mlflow.artifacts, "download_artifacts", lambda *a, **k: seen.append(os.environ[NAME]) or download(*a, **k)
    )
    services.tracking.download(*services.tracking.versions("m"), tmp_path / "copy")
    with services.tracking.translated():
        seen.append(os.environ[NAME])
    assert (seen, os.environ.get(NAME)) == ([transfer, request_], users)


def test_a_silent_server_is_unavailable_and_one_with_no_health_page_is_not(s3_endpoint, monkeypatch):
    assert Tracking(s3_endpoint).uri == s3_endpoint
    monkeypatch.setenv(NAME, "1")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="does not answer"):
        Tracking(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_transfer_keeps_its_time_out_while_other_threads_come_and_go(services):
    tracking, before = services.tracking, dict(os.environ)
    started, finish = threading.Event(), threading.Event()

    def transfer():
        with tracking.translated(), transferring():
            started.set()
            finish.wait(60)

    with tracking.translated():  # it begins before the transfer, and ends during it
        (thread := threading.Thread(target=transfer)).start()
        started.wait(60)
    seen = [os.environ.get(NAME)]
    with tracking.translated():  # and this one the other way round
        seen.append(os.environ[NAME])
        finish.set()
        thread.join()
        seen.append(os.environ[NAME])
    assert (seen, dict(os.environ)) == (["900", "900", "9"], before)


def test_no_call_leaves_the_process_changed(shop, cli, monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    before = dict(os.environ), list(sys.path)
    export = shop.promoted()
    coldchain.pull(export.uri, "bundle")
    assert coldchain.audit().ok and cli("history", export.name)[0] == 0
    with pytest.raises(coldchain.UsageError):
        coldchain.export("models:/absent/1")
    assert (dict(os.environ), sys.path) == before


def test_nor_do_the_first_import_and_call(services):
    code = (
        "import os, sys; before = dict(os.environ), list(sys.path)\n"
        "import coldchain, coldchain.cli; coldchain.audit()\n"
        "assert (dict(os.environ), sys.path) == before, os.environ.items() ^ before[0].items()"
    )
    # Importing MLflow removes this variable where its telemetry is off, and sets it where that is on.
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"_MLFLOW_TELEMETRY_SESSION_ID": "1"}, check=True)
