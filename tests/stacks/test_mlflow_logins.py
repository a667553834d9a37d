"""MLflow's basic auth on real servers: what each permission allows, and what is done without it."""

import sqlite3
from contextlib import closing

import pytest
import requests
from werkzeug.security import generate_password_hash

import coldchain
from coldchain.workflows import handover
from coldchain.workflows.polling import pending_work
from coldchain.workflows.services import Services
from tests.registry.shop import Shop, build, configure, findings
from tests.stacks.environments import OLD_MLFLOW, ROOT, environment
from tests.stacks.servers import PASSWORD, mlflow_server

pytestmark = pytest.mark.stacks

SERVERS = {"2.17": OLD_MLFLOW, "3": ("mlflow[auth]", f"--constraint={ROOT}/constraints.txt")}


class Server:
    def __init__(self, uri, version, monkeypatch):
        self.uri, self.version, self.monkeypatch = uri, version, monkeypatch

    def post(self, route, **fields):
        requests.post(f"{self.uri}/api/{route}", json=fields, auth=("admin", PASSWORD), timeout=60).raise_for_status()

    def grant(self, user, permission, model=None, experiment=None):
        who = {"username": user, "permission": permission}
        if self.version == "3":
            kind = "registered_model" if model else "experiment"
            self.post("3.0/mlflow/users/permissions/grant", **who, resource_type=kind, resource_id=model or experiment)
        elif model:
            self.post("2.0/mlflow/registered-models/permissions/create", **who, name=model)
        else:
            self.post("2.0/mlflow/experiments/permissions/create", **who, experiment_id=experiment)

    def log_in(self, user):
        self.monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
        return Shop(Services())


@pytest.fixture(params=[("2.17", "READ"), ("2.17", "NO_PERMISSIONS"), ("3", "NO_PERMISSIONS")], ids=" ".join)
def server(request, tmp_path, monkeypatch):
    version, default = request.param
    with mlflow_server(environment("mlflow", *SERVERS[version]), tmp_path / "mlflow", default) as uri:
        server = Server(uri, version, monkeypatch)
        for user in ("first", "second"):
            server.post("2.0/mlflow/users/create", username=user, password=PASSWORD)
        with closing(sqlite3.connect(tmp_path / "mlflow/users.db")) as users, users:  # each request hashes it
            users.execute("UPDATE users SET password_hash = ?", [generate_password_hash(PASSWORD, "pbkdf2:sha256:1")])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setenv("COLDCHAIN_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        monkeypatch.setattr("coldchain.builder.run_isolated", build)
        yield server


def diagnosis():
    return next(item for item in coldchain.doctor() if item.subject == "MLflow")


def test_each_permission_works_or_says_what_it_lacks(server, caplog):
    configure(
        '[models.m.policy]\nwatch = true\naliases.production = { follow = "champion", metrics.accuracy.min = 0.9 }'
    )
    admin = server.log_in("admin")
    admin.source(metrics={"accuracy": 0.95}, alias="champion"), admin.source(error="Refused")
    for user, permission in {"first": "READ", "second": "EDIT"}.items():
        server.grant(user, permission, model="m")
        server.grant(user, "READ", experiment=admin.services.tracking.experiment("training"))

    # READ on the source is enough to export and to follow, and nothing is done twice.
    first = server.log_in("first")
    assert (diagnosis().state, "EDIT on m:" in diagnosis().detail) == ("limited", True)
    assert coldchain.export("models:/m/1").version == 1
    assert "may not tag m" in caplog.text
    result = coldchain.reconcile()
    assert ([item.state for item in result.promotions], result.status) == (["promoted"], 3)
    assert (pending_work(None), findings()) == ([], [])
    assert [item.detail for item in coldchain.reconcile().waiting] == ["models:/m/2 is broken."]

    # A second user needs EDIT on the exported model, and is told so before the log is written to.
    server.grant("second", "READ", model="m-frozen")
    server.grant("second", "READ", experiment=first.services.tracking.experiment("coldchain-exports"))
    server.log_in("second")
    assert (diagnosis().state, "EDIT on m-frozen:" in diagnosis().detail) == ("broken", True)
    with pytest.raises(coldchain.UsageError, match="needs the permission EDIT"):
        coldchain.promote("m-frozen", 1, "staging")
    assert list(coldchain.history("m-frozen").aliases) == ["production"]

    # With EDIT, an export that follows a failure succeeds, and its run goes to an experiment of that user's own.
    admin = server.log_in("admin")
    source = admin.source("n", error="Refused")
    server.grant("second", "EDIT", model="n")
    services = server.log_in("second").services
    with pytest.raises(coldchain.Refused):
        handover.build(services, handover.pull(services, source), "freeze")
    server.log_in("admin").write_source(admin.client.get_model_version("n", "1").run_id, {})
    second = server.log_in("second")
    assert coldchain.export(source).uri == "models:/n-frozen/1"
    assert second.client.get_model_version("n", "1").tags["coldchain.problem"] == ""
    assert "the run is in coldchain-exports-2" in caplog.text
