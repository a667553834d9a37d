import json
import time
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.store.folder import FolderStore
from tests.models import refusing_port


def examined():
    return {item.subject: item for item in coldchain.doctor()}


def test_an_empty_folder_is_healthy_and_stays_empty(cli):
    status, output, _ = cli("doctor")
    assert status == 0 and "Nothing is broken" in output and output.count("coldchain init") == 3
    assert list(Path().iterdir()) == []


def test_a_working_s3_set_up_is_all_ok_and_nothing_is_left_in_it(s3_services):
    assert {item.state for item in examined().values()} == {"ok"}
    assert list(s3_services.store.list("staging")) == []


def test_a_server_that_ignores_the_condition_is_found(s3_services, cli, monkeypatch):
    from moto.server import DomainDispatcherApplication

    serve = DomainDispatcherApplication.__call__

    def ignoring(self, environ, start_response):
        environ.pop("HTTP_IF_NONE_MATCH", None)
        return serve(self, environ, start_response)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", ignoring)
    status, output, _ = cli("doctor")
    assert status == 4 and "a second write to one key was accepted" in output and "To mend: store." in output


def test_a_store_that_looks_before_it_writes_is_found(monkeypatch):
    def racy(self, key, content):
        path = self.root / key
        if path.exists():
            return False
        time.sleep(0.5)
        path.parent.mkdir(parents=True, exist_ok=True)
        return bool(path.write_bytes(content.read()))

    Path(".coldchain/store").mkdir(parents=True)
    assert examined()["store"].state == "ok"
    monkeypatch.setattr(FolderStore, "create", racy)
    assert "racing writes to one key were accepted" in examined()["store"].detail


def test_every_fault_is_reported_at_once(cli, monkeypatch):
    Path("coldchain.toml").write_text('[models.digits]\nsamples = "gone.npz"\ntargets = ["tfjs"]\n')
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("COLDCHAIN_STORE", "s3://models/coldchain")
    with refusing_port() as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        status, output, _ = cli("doctor", "--json")
    broken = {item["subject"]: item for item in json.loads(output) if item["state"] == "broken"}
    assert status == 2
    assert {name: item["status"] for name, item in broken.items()} == {
        "settings": 2, "MLflow": 5, "store": 5, "keys": 2, "tfjs": 2,
    }  # fmt: skip
    assert "gone.npz" in broken["settings"]["detail"] and "Node" in broken["tfjs"]["detail"]


@pytest.mark.parametrize("text", ["stor = 1", "store ="])
def test_unreadable_settings_are_the_only_finding(text):
    Path("coldchain.toml").write_text(text)
    assert [(item.subject, item.state) for item in coldchain.doctor()] == [("settings", "broken")]
