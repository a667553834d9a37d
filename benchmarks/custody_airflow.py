"""Seconds from moving a source alias in MLflow to the signed promotion, on the stack of `make test-integration`."""

import os
import statistics
import time
from typing import Any

import coldchain
from coldchain.workflows.services import Services
from tests.integration.airflow_api import REGISTRY_DAG, Airflow
from tests.integration.stack import Stack, wait_for
from tests.models import register, tiny_keras

ROUNDS = 3


def promotion_delay(services: Services, airflow: Any, number: int) -> float:
    wait_for("the runs to end", lambda: airflow.runs() and airflow.is_idle())
    before, moved = services.tracking.model("tiny-frozen").aliases, time.time()
    services.tracking.set_alias("tiny", "champion", number)
    wait_for("the promotion", lambda: services.tracking.model("tiny-frozen").aliases != before)
    entry = coldchain.history("tiny-frozen").aliases["production"]
    assert entry.holder.source == f"models:/tiny/{number}"
    return entry.time.timestamp() - moved


def main() -> None:
    stack: Any = Stack()
    try:
        stack.recipes.write_text('[models.tiny.policy.aliases.production]\nfollow = "champion"')
        stack.start_storage()
        stack.start_airflow()
        os.environ.update(stack.client_environment(), MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
        services, numbers = Services(), range(1, ROUNDS + 1)
        for seed in numbers:
            register(services, tiny_keras(seed))
        airflow = Airflow(stack.url(8080), stack.secrets["ADMIN_PASSWORD"])
        wait_for("the DAG", lambda: REGISTRY_DAG in airflow.dags())
        airflow.pause(REGISTRY_DAG, False)
        print("| the alias moves to a version that is | median | range |\n|---|--:|--:|")
        for case in ("not yet exported", "exported already"):
            delays = [promotion_delay(services, airflow, number) for number in numbers]
            print(f"| {case} | {statistics.median(delays):.0f} s | {min(delays):.0f}-{max(delays):.0f} s |", flush=True)
    finally:
        stack.close()


if __name__ == "__main__":
    main()
