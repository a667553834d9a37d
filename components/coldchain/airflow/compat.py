"""Every difference between the versions of Airflow, from 2.10. Other modules, and the shipped DAGs, import from here.

| from | Airflow has |
|---|---|
| 3.0 | `airflow.sdk`, tasks without the database, and triggers that start a DAG |
| 3.1 | approvals |
| 3.2 | exceptions and timetables in `airflow.sdk`, and a factor for the wait between tries |
"""

import importlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import airflow

from coldchain_registry.errors import Unavailable

VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])
HAS_TRIGGERS = VERSION >= (3, 0)
HAS_APPROVALS = VERSION >= (3, 1)
DOUBLING: float = 2 if VERSION >= (3, 2) else True
"""The value of `retry_exponential_backoff` that doubles the wait."""

if TYPE_CHECKING or VERSION >= (3, 0):
    from airflow.sdk import (
        DAG,
        Asset,
        BaseOperator,
        BaseOperatorLink,
        Connection,
        Context,
        Param,
        Variable,
        XComArg,
        dag,
        get_current_context,
        task,
        task_group,
    )
    from airflow.triggers.base import BaseEventTrigger
else:
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import dag, task, task_group
    from airflow.models import DAG, BaseOperator, BaseOperatorLink, Connection, Param, Variable
    from airflow.models.xcom_arg import XComArg
    from airflow.operators.python import get_current_context
    from airflow.triggers.base import BaseTrigger as BaseEventTrigger
    from airflow.utils.context import Context

if TYPE_CHECKING or VERSION >= (3, 2):
    from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException
else:
    from airflow.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException

__all__ = [
    "DAG",
    "AirflowFailException",
    "AirflowSkipException",
    "Asset",
    "BaseEventTrigger",
    "BaseOperator",
    "BaseOperatorLink",
    "Connection",
    "Context",
    "Param",
    "Variable",
    "XComArg",
    "dag",
    "get_current_context",
    "task",
    "task_group",
]

_LINK_XCOM = "mlflow_version"


def _imported(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def cron_or_asset(cron: str, asset: Asset | None = None) -> Any:
    """A schedule: at the times of `cron` in UTC, and on each event of `asset`."""
    trigger, assets = (
        ("airflow.sdk",) * 2 if VERSION >= (3, 2) else ("airflow.timetables.trigger", "airflow.timetables.assets")
    )
    timetable = _imported(f"{trigger}.CronTriggerTimetable")(cron, timezone="UTC")
    return _imported(f"{assets}.AssetOrTimeSchedule")(timetable=timetable, assets=asset) if asset else timetable


def watched_asset(name: str, watcher: str, trigger: BaseEventTrigger) -> Asset:
    """An asset that gets an event whenever `trigger` fires. It needs `HAS_TRIGGERS`."""
    return Asset(name, watchers=[_imported("airflow.sdk.AssetWatcher")(watcher, trigger)])


def count_runs(context: Context, dag_id: str, run_id: str, states: Sequence[str] | None = None) -> int:
    if VERSION >= (3, 0):
        return context["ti"].get_dr_count(dag_id, run_ids=[run_id], states=list(states) if states else None)
    runs = _imported("airflow.models.DagRun").find(dag_id=dag_id, run_id=run_id)
    return sum(states is None or run.state in states for run in runs)


def keep_link(context: Context, url: str) -> None:
    """Airflow 3 asks for a task's link on its worker. Airflow 2 asks in the web server, which can read only XComs."""
    if VERSION < (3, 0):
        context["ti"].xcom_push(_LINK_XCOM, url)


def kept_link(ti_key: Any) -> str:
    return "" if VERSION >= (3, 0) else _imported("airflow.models.XCom").get_value(ti_key=ti_key, key=_LINK_XCOM) or ""


def find_connection(conn_id: str) -> Connection | None:
    """None only if every secrets backend says that it has no such connection."""
    get = Connection.get if VERSION >= (3, 0) else _imported("airflow.hooks.base.BaseHook").get_connection
    try:
        connection: Connection = get(conn_id)
    except AirflowNotFoundException:
        _require_absent("connection", conn_id=conn_id)
        return None
    except Exception as error:
        if not _says_not_found(getattr(error, "error", None)):  # as the first releases of 3.0 put it
            raise
        _require_absent("connection", conn_id=conn_id)
        return None
    return connection


def find_variable(key: str) -> Any:
    """A Variable's JSON. None only if every secrets backend says that it has no such Variable."""
    if (text := Variable.get(key, None)) is None:
        _require_absent("variable", key=key)
        return None
    return json.loads(text)


def _require_absent(kind: str, **name: str) -> None:
    """Ask each backend again, since Airflow passes over one that fails and then reports that there is nothing."""
    for backend in _secrets_backends():
        ask: Callable[..., Any] = getattr(backend, f"get_{kind}")
        if type(backend).__name__ == "ExecutionAPISecretsBackend":  # it hides its own failures too
            ask = partial(_ask_api_server, kind)
        problem = f"Cannot read the {kind} {next(iter(name.values()))} from {type(backend).__name__}"
        try:
            found = ask(**name)
        except Exception as error:
            raise Unavailable(f"{problem}: {type(error).__name__}: {error}") from error
        if found is not None:
            raise Unavailable(f"{problem}: it failed at first, and has answered since.")


def _secrets_backends() -> Any:
    if VERSION >= (3, 0):
        return _imported("airflow.sdk.execution_time.supervisor.ensure_secrets_backend_loaded")()
    return _imported("airflow.configuration.ensure_secrets_loaded")()


def _ask_api_server(kind: str, **name: str) -> Any:
    request = _imported(f"airflow.sdk.execution_time.comms.Get{kind.capitalize()}")(**name)
    try:
        answer = _imported("airflow.sdk.execution_time.task_runner.SUPERVISOR_COMMS").send(request)
    except Exception as error:
        if _says_not_found(getattr(error, "error", None)):
            return None
        raise
    if type(answer).__name__ == "ErrorResponse" and not _says_not_found(answer):
        raise RuntimeError(answer.error.name)
    return None if _says_not_found(answer) else answer


def _says_not_found(answer: Any) -> bool:
    return getattr(getattr(answer, "error", None), "name", "") in ("CONNECTION_NOT_FOUND", "VARIABLE_NOT_FOUND")
