"""The shipped DAGs on Celery. The tests are one story, in order, since an export costs most of a minute."""

import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import coldchain
from coldchain_registry.publish.exports import read_record
from tests.integration.airflow_api import APPROVAL_DAG, REGISTRY_DAG, Airflow
from tests.integration.stack import WORKERS, wait_for
from tests.models import normal, register, run_bundle, tiny_keras
from tests.registry.shop import Shop

pytestmark = pytest.mark.integration

RECIPES = """
[models.broken.policy]
watch = true

[models.tiny.policy]
watch = true
aliases.staging = { follow = "champion", metrics.accuracy.min = 0.9 }
aliases.production = { follow = "candidate", approval = true }
"""


@pytest.fixture(scope="module")
def airflow(stack):
    stack.recipes.write_text(RECIPES)
    stack.start_airflow()
    airflow = Airflow(stack.url(8080), stack.secrets["ADMIN_PASSWORD"])
    wait_for("the DAGs", lambda: len(airflow.dags()) == 5)
    airflow.pause(REGISTRY_DAG, False)
    yield airflow
    for name in (*WORKERS, "triggerer", "scheduler", "dag-processor", "api-server", "redis"):
        stack.kill(name)


class Tiny(Shop):
    """The model of the story."""

    def register(self, seed, accuracy=0.95):
        return register(self.services, tiny_keras(seed), metrics={"accuracy": accuracy})

    def move(self, alias, number):
        self.client.set_registered_model_alias("tiny", alias, str(number))

    def holds(self, alias):
        """The number of the source version whose export has an alias, both in the log and in MLflow."""
        if number := self.aliases("tiny-frozen").get(alias):
            holder = coldchain.history("tiny-frozen").aliases[alias].holder
            return holder.source_version.number if holder.version == number else None
        return None

    def tag(self, number, tag):
        return self.client.get_model_version("tiny", str(number)).tags.get(tag, "")


@pytest.fixture
def tiny(outside):
    return Tiny(outside)


def of_version(airflow, task_id, subject):
    return [task for task in airflow.tasks(task_id) if task["rendered_map_index"] == subject]


def test_moving_an_alias_ends_in_a_promoted_export(airflow, tiny, stack):
    wait_for("the first run", lambda: airflow.runs() and airflow.is_idle())
    tiny.register(seed=1)
    tiny.move("champion", 1)
    wait_for("the promotion", lambda: tiny.holds("staging") == 1)

    coldchain.pull("models:/tiny-frozen@staging", "bundle")
    features = normal(3, 4)
    np.testing.assert_allclose(
        run_bundle("bundle", {"features": features})["scores"], tiny_keras(1)(features), atol=1e-5
    )
    assert coldchain.lineage("bundle").exports[0].built.airflow["dag_id"] == REGISTRY_DAG
    (publish,) = wait_for("the task's end", lambda: of_version(airflow, "export.publish", "tiny/1"))
    assert airflow.links(publish) == {"MLflow version": f"{stack.url(5000)}/#/models/tiny-frozen/versions/1"}
    assert list(tiny.store.list("staging")) == []
    assert "asset_triggered" in {run["run_type"] for run in airflow.runs()}


def test_five_versions_and_a_broken_model_while_an_approval_waits(airflow, tiny):
    tiny.move("candidate", 1)
    wait_for("the request", airflow.requests)
    tiny.source("broken")
    for seed in range(2, 7):
        tiny.register(seed, accuracy=0.5 if seed == 6 else 0.95)
    wait_for("five exports", lambda: len(tiny.versions("tiny-frozen")) >= 6 and airflow.is_idle(), 900)

    sources = Counter(version.tags["coldchain.source"] for version in tiny.services.tracking.versions("tiny-frozen"))
    assert sources == {f"models:/tiny/{number}": 1 for number in range(1, 7)}
    builds = [task for task in airflow.tasks("export.freeze") if task["state"] == "success"]
    assert sorted(task["rendered_map_index"] for task in builds) == [f"tiny/{number}" for number in range(1, 7)]

    (failed,) = of_version(airflow, "export.freeze", "broken/1")
    assert (failed["state"], failed["try_number"]) == ("failed", 1)
    assert "models:/broken/1" in airflow.xcom(failed, "reason")
    assert tiny.client.get_model_version("broken", "1").tags["coldchain.problem"] == airflow.xcom(failed, "reason")


def test_approval_and_rejection(airflow, tiny):
    request = airflow.requests()["Promote tiny-frozen version 1 to production?"]
    assert "| equivalence | pass |" in request["body"] and tiny.holds("production") is None
    airflow.answer(request, "Approve")
    wait_for("the promotion", lambda: tiny.holds("production") == 1)
    assert coldchain.history("tiny-frozen").aliases["production"].approved_by == "admin"

    tiny.move("candidate", 2)
    tiny.move("champion", 6)
    (request,) = wait_for("the request", airflow.requests).values()
    airflow.answer(request, "Reject")
    wait_for("the rejection", lambda: "admin rejected" in tiny.tag(2, "coldchain.follow.production"))
    assert "accuracy is 0.5" in tiny.tag(6, "coldchain.follow.staging")
    assert (tiny.holds("production"), tiny.holds("staging")) == (1, 1)


def test_a_refusal_a_rejection_and_a_failed_gate_leave_the_trigger_quiet(airflow, tiny):
    from coldchain.workflows.polling import pending_work

    Path("coldchain.toml").write_text(RECIPES)
    wait_for("the runs to end", airflow.is_idle)
    assert pending_work(None) == []
    verdicts = [task for task in airflow.tasks("verdict") if task["state"] == "failed"]
    assert ["accuracy is 0.5" in airflow.xcom(task, "reason") for task in verdicts] == [True]
    assert len(airflow.runs(APPROVAL_DAG)) == 2


def test_nothing_is_lost_while_the_dag_is_paused(airflow, tiny):
    airflow.pause(REGISTRY_DAG)
    tiny.move("champion", 2)
    time.sleep(15)  # longer than the trigger's poll
    assert tiny.holds("staging") == 1
    airflow.pause(REGISTRY_DAG, False)
    wait_for("the promotion", lambda: tiny.holds("staging") == 2)


def test_nothing_is_lost_over_a_dead_triggerer_and_an_mlflow_outage(airflow, tiny, stack):
    def audit_states():
        return [task["state"] for task in airflow.tasks("audit", "audit_lineage")]

    stack.kill("triggerer")
    wait_for("the runs to end", airflow.is_idle)
    tiny.move("champion", 3)
    stack.kill("mlflow")
    stack.start("triggerer")
    airflow.pause("audit_lineage", False)  # its nightly run is due, and is a task that meets the outage
    wait_for("the trigger to back off", lambda: "will try again in 20 s" in stack.log("triggerer"))
    wait_for("a task to be put off", lambda: "up_for_retry" in audit_states())
    stack.start("mlflow")
    stack.wait_until_up("mlflow")
    wait_for("the promotion", lambda: tiny.holds("staging") == 3)
    wait_for("the task's retry", lambda: audit_states()[0] == "success")


def test_nothing_is_lost_with_a_worker_killed_in_mid_export(airflow, tiny, stack):
    def building(worker):
        return any((stack.folder / worker / "tmp").glob("coldchain-*/bundle"))

    tiny.register(seed=7)
    tiny.move("champion", 7)
    (worker,) = wait_for("the freeze", lambda: list(filter(building, WORKERS)))
    stack.kill(worker)
    stack.start(worker)
    wait_for("the promotion", lambda: tiny.holds("staging") == 7, 600)
    assert [task["try_number"] for task in of_version(airflow, "export.freeze", "tiny/7")] == [2]
    assert len(tiny.versions("tiny-frozen")) == 7
    assert len(of_version(airflow, "export.freeze", "broken/1")) == 1


def test_the_audit_passes_and_fails_after_tampering(airflow, tiny):
    assert airflow.run("audit_lineage")["state"] == "success"
    heads = json.loads(airflow.get("variables/coldchain_log_heads")["value"])
    assert heads == {"tiny-frozen": coldchain.history("tiny-frozen").head}

    record = read_record(tiny.store, coldchain.history("tiny-frozen").aliases["production"].holder.key)
    tiny.overwrite(f"{record.prefix}/graphdef/model.pb", b"other")
    run = airflow.run("audit_lineage")
    assert run["state"] == "failed"
    (task,) = [task for task in airflow.tasks("audit", "audit_lineage") if task["dag_run_id"] == run["dag_run_id"]]
    report = json.loads(tiny.store.read(airflow.xcom(task, "report").removeprefix("s3://coldchain/")))
    assert [finding["detail"] for finding in report["findings"]] == ["graphdef/model.pb was changed"]


def test_no_log_or_xcom_holds_a_secret(airflow, stack):
    xcoms = airflow.get("dags/~/dagRuns/~/taskInstances/~/xcomEntries?xcom_key=return_value&limit=100")["xcom_entries"]
    values = [json.dumps(airflow.xcom(entry | {"dag_run_id": entry["run_id"]}, entry["key"])) for entry in xcoms]
    assert len(values) > 40 and max(map(len, values)) < 2000
    logs = [path.read_text() for path in (stack.folder / "logs").rglob("*.log")]
    assert any("Signing and storing" in text for text in logs)
    for secret in ("PRIVATE KEY", stack.secrets["S3_SECRET_KEY"]):
        assert not any(secret in text for text in values + logs)


def test_health_checks_pass_and_everything_listens_on_loopback(airflow, stack):
    for name in ("mlflow", "api-server", "scheduler", "dag-processor", "triggerer", WORKERS[0]):
        assert stack.is_healthy(name), name
    ours = {process.pid for name in stack.processes for process in stack.family(name)}
    listening = [item for item in psutil.net_connections() if item.status == "LISTEN" and item.pid in ours]
    assert {item.laddr.ip for item in listening} == {"127.0.0.1"}
