"""Airflow's REST API, as its admin."""

import requests

from tests.integration.stack import wait_for

REGISTRY_DAG = "promote_on_registry_change"
APPROVAL_DAG = "approve_promotion"
_WAITING = ("awaiting_input", "deferred")  # the second before Airflow 3.3


class Airflow:
    def __init__(self, url, password):
        self.url = url
        login = requests.post(f"{url}/auth/token", json={"username": "admin", "password": password}, timeout=120)
        self.token = login.json()["access_token"]

    def call(self, method, path, **body):
        headers = {"Authorization": f"Bearer {self.token}"}
        answer = requests.request(method, f"{self.url}/api/v2/{path}", json=body or None, headers=headers, timeout=120)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def get(self, path):
        return self.call("GET", path)

    def dags(self):
        return {dag["dag_id"] for dag in self.get("dags")["dags"]}

    def pause(self, dag, paused=True):
        self.call("PATCH", f"dags/{dag}?update_mask=is_paused", is_paused=paused)

    def runs(self, dag=REGISTRY_DAG):
        return self.get(f"dags/{dag}/dagRuns?limit=100&order_by=id")["dag_runs"]

    def run(self, dag, **params):
        """Start a run by hand, and return it when it has ended."""
        path = f"dags/{dag}/dagRuns"
        path += "/" + self.call("POST", path, logical_date=None, conf=params)["dag_run_id"]
        return wait_for(path, lambda: (run := self.get(path))["state"] in ("success", "failed") and run)

    def tasks(self, task_id, dag=REGISTRY_DAG):
        return self.get(f"dags/{dag}/dagRuns/~/taskInstances?task_id={task_id}&limit=100")["task_instances"]

    def xcom(self, task, key):
        return self.get(f"{_path(task)}/xcomEntries/{key}?map_index={task['map_index']}")["value"]

    def links(self, task):
        return self.get(f"{_path(task)}/links?map_index={task['map_index']}")["extra_links"]

    def requests(self):
        """The approvals that wait for an answer, by subject."""
        details = self.get(f"dags/{APPROVAL_DAG}/dagRuns/~/hitlDetails?response_received=false")["hitl_details"]
        return {detail["subject"]: detail for detail in details if detail["task_instance"]["state"] in _WAITING}

    def answer(self, request, option):
        self.call("PATCH", f"{_path(request['task_instance'])}/-1/hitlDetails", chosen_options=[option])

    def is_idle(self):
        return all(run["state"] in ("success", "failed") for run in self.runs())


def _path(task):
    return f"dags/{task['dag_id']}/dagRuns/{task['dag_run_id']}/taskInstances/{task['task_id']}"
