"""`build_queue` and `signing_queue` on Celery: one worker has the key and no TensorFlow, and the other the reverse."""

import os
import subprocess
import sys

import numpy as np
import pytest

import coldchain
from coldchain.workflows.services import Services
from coldchain_registry.signing.keys import SigningKey
from tests.integration.airflow_api import Airflow
from tests.integration.stack import WORKERS, Stack, wait_for
from tests.models import normal, register, run_bundle, tiny_keras
from tests.stacks.environments import ROOT, environment, skinny

pytestmark = pytest.mark.stacks

LIGHT, LARGE = WORKERS
DAG = """
from airflow.sdk import DAG

from coldchain.airflow import export_model, pending_exports, promote_followers

with DAG("queues", is_paused_upon_creation=False):
    routed = export_model.partial(build_queue="large", signing_queue="signing")
    promote_followers(routed.expand(model_uri=pending_exports()), signing_queue="signing")
"""


class TwoQueues(Stack):
    def _environment(self, name):
        variables = super()._environment(name) | {"AIRFLOW__CORE__DAGS_FOLDER": str(self.folder / "dags")}
        if name == LIGHT:
            variables["PATH"] = os.pathsep.join([str(self.light.parent), os.defpath])
            variables["COLDCHAIN_SIGNING_KEY"] = str(self.folder / "signing.pem")
            variables["COLDCHAIN_BUILDER"] = str(self.folder / "no-such-builder")
        else:
            variables["COLDCHAIN_BUILDER"] = sys.executable
        return variables

    def start_worker(self, name, queues):
        flags = ["--skip-serve-logs", f"--celery-hostname=celery@{name}", f"--queues={queues}", "--concurrency=1"]
        self._spawn(name, ["airflow", "celery", "worker", *flags], self._environment(name))


@pytest.fixture
def stack(request):
    stack = TwoQueues()
    celery = ("apache-airflow-providers-celery", "psycopg2-binary", "asyncpg", f"--constraint={ROOT}/constraints.txt")
    try:
        stack.light = environment("airflow-celery", skinny("airflow"), *celery)
        (stack.folder / "dags").mkdir()
        (stack.folder / "dags/queues.py").write_text(DAG)
        stack.recipes.write_text('[models.tiny.policy.aliases.production]\nfollow = "champion"')
        stack.start_storage()
        yield stack
    finally:
        stack.close(keep_logs=request.session.testsfailed > 0)


def test_each_task_runs_where_its_queue_is(stack, monkeypatch):
    key = SigningKey.generate()
    (stack.folder / "signing.pem").write_bytes(key.private_pem)
    (stack.folder / "trusted/light.pem").write_bytes(key.public_pem)
    stack.start_airflow(("api-server", "dag-processor", "scheduler"))
    stack.start_worker(LIGHT, "default,signing")
    stack.start_worker(LARGE, "large")
    airflow = Airflow(stack.url(8080), stack.secrets["ADMIN_PASSWORD"])
    airflow.call("DELETE", "connections/coldchain_signing_key")
    for name, value in stack.client_environment().items():
        monkeypatch.setenv(name, value)
    register(services := Services(), tiny_keras(1))
    services.tracking.set_alias("tiny", "champion", 1)

    wait_for("the DAG", airflow.dags)
    assert airflow.run("queues")["state"] == "success"
    assert coldchain.pull("models:/tiny-frozen@production", "bundle").signed_by == key.id
    features = normal(3, 4)
    scores = run_bundle("bundle", {"features": features})["scores"]
    np.testing.assert_allclose(scores, tiny_keras(1)(features), atol=1e-5)
    tasks = ("plan", "export.pull", "export.freeze", "export.convert", "export.check", "export.publish", "promote")
    ran = {
        worker: [task for task in tasks if airflow.tasks(task, "queues")[0]["id"] in stack.log(worker)]
        for worker in WORKERS
    }
    assert ran == {LARGE: list(tasks[2:5]), LIGHT: [*tasks[:2], *tasks[5:]]}
    assert subprocess.run([stack.light, "-c", "import tensorflow"], capture_output=True).returncode
