import json
import socket
import threading
from pathlib import Path

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

import coldchain
from coldchain_registry.bundle.digests import file_digest
from tests.registry.serving import SERVABLE, Served
from tests.registry.shop import configure
from tests.workflows.openlineage_schema import validate


@pytest.fixture
def events(monkeypatch):
    """What a collector has received, all of which must fit the schema."""
    received = []

    @Request.application
    def collect(request):
        received.append(json.loads(request.get_data()))
        return Response(status=201)

    server = make_server("127.0.0.1", 0, collect)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{server.port}")
    yield received
    server.shutdown()
    for event in received:
        validate(event)


def versions(datasets):
    return {item["name"]: item["facets"]["version"]["datasetVersion"] for item in datasets}


def test_an_export_names_its_source_samples_and_bundle(shop, events):
    Path("samples.csv").write_text("x\n1\n")
    export = coldchain.export(shop.source(), coldchain.Recipe(samples="samples.csv"))
    start, end = events
    assert (start["eventType"], end["eventType"]) == ("START", "COMPLETE")
    assert start["run"]["runId"] == end["run"]["runId"] and start["eventTime"] < end["eventTime"]
    assert (end["job"]["namespace"], end["job"]["name"]) == ("coldchain", "export.m-frozen")
    source = coldchain.pull(export.uri, "bundle").manifest.source
    assert versions(end["inputs"]) == {source.uri: source.digest, "samples/m": file_digest(Path("samples.csv"))}
    assert versions(end["outputs"]) == {export.location: export.digest, export.uri: export.digest}


@pytest.mark.slow
def test_each_move_of_an_alias_is_sent_once(shop, events):
    first = shop.promoted()
    coldchain.promote(first.name, first.version, "production")
    coldchain.promote(first.name, first.version, "staging", dry_run=True)
    configure('[models.m.policy.aliases.production]\nfollow = "champion"\n')
    shop.source(alias="champion")
    (second,) = coldchain.reconcile().exports
    coldchain.rollback(first.name, "production")
    moves = [event for event in events[1::2] if not event["job"]["name"].startswith("export.")]
    assert [(event["job"]["name"], versions(event["outputs"])) for event in moves] == [
        (f"{action}.m-frozen.production", {"models:/m-frozen@production": export.digest})
        for action, export in [("promote", first), ("promote", second), ("rollback", first)]
    ]


def test_a_deployment_names_its_place_and_a_failure_its_cause(shop, events, tmp_path):
    served = Served(shop, str(tmp_path / "serving")).manage()
    export = shop.promoted(**SERVABLE)
    served.deploy(export)
    assert [event["job"]["name"] for event in events[1::2]][1:] == ["promote.m-frozen.production", "deploy.m-frozen"]
    assert versions(events[-1]["inputs"]) == {export.location: export.digest, export.uri: export.digest}
    assert versions(events[-1]["outputs"]) == {f"{served.to}/m-frozen": export.digest}
    plain = shop.export()
    for job, cause, call in [
        ("export.m-frozen", "is broken", lambda: shop.export(error="Refused")),
        ("promote.m-frozen.production", "may not become", lambda: coldchain.promote("m-frozen", 2, "production")),
        ("rollback.m-frozen.production", "no holder before", lambda: coldchain.rollback("m-frozen", "production")),
        ("deploy.m-frozen", "--target onnx", lambda: served.deploy(plain)),
    ]:
        with pytest.raises(coldchain.ColdchainError):
            call()
        start, end = events[-2:]
        assert (start["eventType"], end["eventType"], end["job"]["name"]) == ("START", "FAIL", job)
        assert cause in end["run"]["facets"]["errorMessage"]["message"] and start["run"]["runId"] == end["run"]["runId"]
    for wrong in (
        {"eventType": "DONE"},
        {"eventTime": "now"},
        {"job": {"name": "x"}},
        {"run": {"runId": "1"}},
        {"a": 1},
    ):
        with pytest.raises((AssertionError, TypeError, ValueError)):
            validate(end | wrong)


def test_a_silent_collector_or_wrong_settings_only_warn(shop, monkeypatch):
    monkeypatch.setattr("coldchain.workflows.openlineage.log.warning", lambda text, *values: said.append(text % values))
    said = []
    monkeypatch.setenv("OPENLINEAGE__TRANSPORT__TYPE", "http")  # with no url
    assert shop.export().version == 1 and "was not sent" in said[0]
    monkeypatch.setattr("coldchain.workflows.openlineage.WAIT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OPENLINEAGE__TRANSPORT__URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("OPENLINEAGE__TRANSPORT__RETRY__TOTAL", "0")
        assert shop.export().version == 2 and "may be lost" in said[1]
