"""The shipped DAGs on the earlier releases of Airflow 3, with a real scheduler, triggerer and API server.

The bundles are built beforehand by a stand-in, so the export's tasks find them. test_queues.py builds in Airflow 3.
"""

from contextlib import ExitStack, suppress

import pytest
import requests

import coldchain
from tests.integration.airflow_api import APPROVAL_DAG, REGISTRY_DAG, Airflow
from tests.integration.stack import wait_for
from tests.stacks.environments import airflow_environment
from tests.stacks.servers import PASSWORD, LocalAirflow

pytestmark = pytest.mark.stacks

RECIPES = """
[models.m.policy.aliases]
staging.follow = "champion"
production = { follow = "champion", approval = true }
"""


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(f"{url}/api/v2/version", timeout=5).ok


@pytest.mark.parametrize("version", ["3.0", "3.1", "3.2"])
def test_a_moved_alias_wakes_the_dag_and_ends_in_a_promotion(version, old_shop, tmp_path):
    shop = old_shop
    shop.export()
    shop.client.delete_model_version_tag("m", "1", "coldchain.state")
    connections = {"coldchain_store": {"extra": {"store": shop.services.store_location}}}
    home, has_approvals = str(shop.services.home), version != "3.0"
    airflow = LocalAirflow(
        airflow_environment(version), tmp_path / "airflow", RECIPES, connections, COLDCHAIN_HOME=home
    )
    airflow.environment["MLFLOW_TRACKING_URI"] = shop.services.tracking.uri
    airflow.run("airflow", "db", "migrate")
    airflow.run("airflow", "dags", "reserialize")
    assert len(airflow.dags()) == 4 + has_approvals
    url = f"http://127.0.0.1:{airflow.port}"
    with ExitStack() as services:
        flags = ["--host=127.0.0.1", f"--port={airflow.port}", "--workers=1"]
        services.enter_context(airflow.service("api-server", *flags))
        services.enter_context(airflow.service("scheduler", "--skip-serve-logs"))
        wait_for("the API server", lambda: answers(url))

        with airflow.vault_down():
            airflow.unpause("audit_lineage")
            wait_for("a try", lambda: {"up_for_retry", "failed"} & set(airflow.states("audit_lineage", "audit")))
        assert "Cannot read the connection coldchain_mlflow from Vault" in airflow.logs("audit_lineage")

        airflow.unpause(REGISTRY_DAG)
        airflow.wait_for_success(REGISTRY_DAG)  # the hourly sweep, which has nothing to do
        airflow.run("airflow", "dags", "reserialize")  # a DAG gets its triggers when it is parsed unpaused
        services.enter_context(airflow.service("triggerer", "--skip-serve-logs"))
        shop.client.set_registered_model_alias("m", "champion", "1")
        wait_for("the promotion", lambda: shop.aliases().get("staging") == 1)
        assert "success" in airflow.states(REGISTRY_DAG, "export.publish")
        assert ("asset_triggered",) in airflow.query("SELECT run_type FROM dag_run")

        if has_approvals:
            api = Airflow(url, PASSWORD)
            (request,) = wait_for("the request", api.requests).values()
            api.answer(request, "Approve")
            airflow.wait_for_success(APPROVAL_DAG)
            assert coldchain.history("m-frozen").aliases["production"].approved_by == "admin"
        else:
            command = "coldchain promote m-frozen 1 --alias production --approved-by"
            wait_for("the command", lambda: command in airflow.logs(REGISTRY_DAG))
        airflow.wait_for_success("audit_lineage")
