"""Tests that import Airflow. test_airflow.py runs them in a process of their own."""

import asyncio
import html
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException, ErrorType
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import ErrorResponse

import coldchain
from coldchain.airflow import (
    RegistryTrigger,
    approval_dag,
    audit_registry,
    compat,
    connected,
    export_model,
    pending_exports,
    promote_followers,
)
from coldchain.airflow.approval import _record, _review, approval_requests
from coldchain.airflow.connections import read_connections
from coldchain.airflow.export import _run_stage
from coldchain.airflow.operators import Call, ColdchainOperator
from coldchain.airflow.reconcile import _plan, _promote
from coldchain.workflows import handover
from coldchain.workflows.reconcile import Reconciler
from coldchain.workflows.services import Services
from coldchain_registry import OutOfResources
from coldchain_registry.signing.keys import SigningKey
from tests.evaluation import linear
from tests.registry.serving import SERVABLE, Served
from tests.registry.shop import configure


@pytest.fixture
def connect(monkeypatch):
    def connect(name, value):
        text = value if isinstance(value, str) else json.dumps({"conn_type": "generic", **value})
        monkeypatch.setenv(f"AIRFLOW_CONN_COLDCHAIN_{name}", text)

    return connect


def call_in(run_id, runs, **params):
    """A step's view of an Airflow that has `runs`, each id with its state."""

    def count(_, run_ids, states=None):
        return sum(run in runs and (states is None or runs[run] in states) for run in run_ids)

    instance = mock.Mock(dag_id="dag", run_id=run_id, get_dr_count=count)
    return Call(Services(), {"ti": instance, "params": params}, mock.Mock())


def test_airflow_finds_the_provider():
    manager = ProvidersManager()
    assert "coldchain" in manager.providers
    assert "coldchain.airflow.operators.MlflowVersionLink" in manager.extra_links_class_names


@pytest.mark.parametrize(
    ("connection", "uri"),
    [
        ({"host": "127.0.0.1", "port": 5000}, "http://127.0.0.1:5000"),
        ({"host": "127.0.0.1", "schema": "https"}, "https://127.0.0.1"),
        ({"host": "https://127.0.0.1/mlflow/", "port": 8443}, "https://127.0.0.1:8443/mlflow"),
        ("https://127.0.0.1:8443/mlflow", "https://127.0.0.1:8443/mlflow"),
    ],
)
def test_ways_to_write_mlflows_address(connect, connection, uri):
    connect("MLFLOW", connection)
    connect("STORE", {"extra": {"store": "s3://models"}})
    with connected() as services:
        assert services.settings.tracking_uri == uri


@pytest.mark.parametrize("line_break", ["\n", " ", ""], ids=["typed", "pasted with spaces", "pasted into one line"])
def test_connections_win_over_the_environment_for_the_length_of_a_task(connect, monkeypatch, line_break):
    key = SigningKey.generate()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the worker's own")
    connect("STORE", {"login": "id", "password": "secret", "extra": {"store": "s3://models/x"}})
    connect("SIGNING_KEY", {"password": key.private_pem.decode().replace("\n", line_break)})
    before = dict(os.environ)
    with connected(with_key=True) as services:
        assert (services.settings.tracking_uri, services.store_location) == ("http://127.0.0.1:1", "s3://models/x")
        assert (os.environ["AWS_ACCESS_KEY_ID"], os.environ.get("AWS_SESSION_TOKEN")) == ("id", None)
        assert services.signing_key.id == key.id
    with connected() as services:
        assert services.settings.signing_key_pem is None
    assert dict(os.environ) == before


def test_an_operator_passes_its_connections_as_values(connect, s3_services, s3_endpoint, monkeypatch):
    key, location = SigningKey.generate(), s3_services.store_location
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "COLDCHAIN_STORE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("COLDCHAIN_HOME", str(s3_services.home))
    connect("STORE", {"login": "id", "password": "secret", "extra": {"store": location, "endpoint_url": s3_endpoint}})
    connect("SIGNING_KEY", {"password": key.private_pem.decode()})
    before = dict(os.environ)

    def step(call):
        assert dict(os.environ) == before
        with call.services.tracking.translated():  # MLflow takes them in no other way
            assert (os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_ENDPOINT_URL_S3"]) == ("id", s3_endpoint)
            assert os.environ["AWS_ENDPOINT_URL"] == "http://127.0.0.1:1"  # which STS goes by
        assert coldchain.audit(config=call.services.settings).ok
        return call.services.store.claim("staging/a", b"a"), call.services.signing_key.id

    assert ColdchainOperator(task_id="task", step=step, with_key=True).execute({}) == (b"a", key.id)
    assert dict(os.environ) == before


def test_the_triggers_child_is_given_the_connections(connect, shop):
    configure("[models.m.policy]\nwatch = true")
    uri, trigger = shop.source(), RegistryTrigger()
    connect("STORE", {"extra": {"store": shop.services.store_location}})
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=shop.services.tracking.uri):
        try:
            assert trigger._poll() == [uri, "begin to watch m"]
        finally:
            asyncio.run(trigger.cleanup())


def test_a_worker_does_not_make_a_registry_of_its_own():
    with pytest.raises(coldchain.UsageError, match="coldchain_mlflow"), connected():
        pass
    assert not Path(".coldchain").exists()


@pytest.mark.parametrize("kind", [coldchain.Refused, coldchain.CheckFailed, OutOfResources, coldchain.Unavailable])
def test_only_an_outage_is_retried(kind, monkeypatch, tmp_path):
    monkeypatch.setenv("COLDCHAIN_HOME", str(tmp_path))
    operator, instance = ColdchainOperator(task_id="task", step=mock.Mock(side_effect=kind("why"))), mock.Mock()
    with pytest.raises(kind if kind is coldchain.Unavailable else AirflowFailException, match="why"):
        operator.execute({"ti": instance})
    assert instance.xcom_push.mock_calls == ([] if kind is coldchain.Unavailable else [mock.call("reason", "why")])
    assert operator.retries > 0 and operator.retry_exponential_backoff > 1


def test_runs_are_bounded_and_share_out_what_is_pending(shop):
    configure("[models.a.policy]\nwatch = true\n[models.b.policy]\nwatch = true")
    a1, a2, a3, b1 = (shop.source(name) for name in "aaab")
    runs = {"first": "running"}
    assert _plan(call_in("first", runs, max_exports=2)) == [a1, b1]
    assert _plan(call_in("second", runs)) == [a2, a3]
    assert _plan(call_in("third", {"first": "failed", "second": "running"})) == [a1, b1]


def test_an_approval_is_asked_for_once_unless_its_run_ends_without_settling_it(shop):
    configure('[models."{{ é }}..x".policy.aliases.production]\nfollow = "champion"\napproval = true')
    shop.source("{{ é }}..x", alias="champion")
    coldchain.reconcile()
    steps = Reconciler(Services()).plan("{{ é }}..x").approvals
    (first,) = (request["trigger_run_id"] for request in approval_requests(call_in("run", {}), steps))
    assert first.startswith("_________x-1-to-production__")
    assert approval_requests(call_in("run", {first: "running"}), steps) == []
    (second,) = approval_requests(call_in("run", {first: "failed"}), steps)
    assert second["trigger_run_id"] != first


def test_only_the_tasks_that_sign_go_to_the_signing_queue():
    with DAG("mine") as dag:
        exports = export_model.partial(signing_queue="vault").expand(model_uri=pending_exports())
        promote_followers(exports, signing_queue="vault")
        audit_registry()
    tasks = [*dag.tasks, *approval_dag(signing_queue="vault").tasks]
    assert [task.task_id for task in tasks if task.queue == "vault"] == ["export.publish", "promote", "record_answer"]


def test_the_other_tasks_need_only_public_keys(shop):
    shop.promoted()
    configure('[models.m.policy.aliases.production]\nfollow = "champion"\napproval = true')
    shop.source(alias="champion")
    coldchain.reconcile()
    (key := shop.services.home / "keys/signing.pem").unlink()
    (step,) = Reconciler(Services()).plan("m").approvals
    assert "version 2 to production" in _review(call_in("run", {}, model="m", request=step.id))["subject"]
    uri = shop.source(alias="champion")
    assert _plan(call_in("run", {})) == [uri]
    assert handover.build(Services(), handover.pull(Services(), uri), "freeze").listing
    assert coldchain.audit().ok and not key.exists()


def test_an_approval_request_shows_the_evaluation(shop, monkeypatch):
    monkeypatch.setattr("coldchain.builder.run_isolated", linear.run)
    linear.churn().replace("north", "[north](x) |").to_csv("holdout.csv", index=False)
    linear.Models(shop).export(linear.BLIND)
    coldchain.promote("m-frozen", 1, "production")
    configure('[models.m.policy.aliases.production]\nfollow = "champion"\nseparate_approver = true' + linear.POLICY)
    linear.Models(shop).export(linear.GOOD, alias="champion")
    coldchain.reconcile()
    (step,) = Reconciler(Services()).plan("m").approvals
    call = call_in("run", {}, model="m", request=step.id)
    body = _review(call)["body"]
    assert _record(call, {"approved": True, "by": "ops"})["state"] == "promoted"
    (signed,) = (gate.evaluation for gate in coldchain.history("m-frozen").entries[1].gates if gate.evaluation)
    shown = html.unescape(body)
    assert signed.data_digest in shown and "[north]" not in body
    assert [f"| {' | '.join(row)} |" in shown for row in signed.table()] == [True] * 4


def test_an_approval_deploys_and_the_next_run_catches_up_a_place_that_was_down(shop, tmp_path):
    served = Served(shop, str(tmp_path / "serving")).manage('follow = "champion"\napproval = true')

    def approved(while_down=False):
        shop.source(alias="champion", **SERVABLE)
        (export,) = coldchain.reconcile().exports
        (step,) = Reconciler(Services()).plan("m").approvals
        if while_down:
            Path("serving").rename("away")
            Path("serving").touch()
        answer = {"approved": True, "by": "ops"}
        assert _record(call_in("run", {}, model="m", request=step.id), answer)["state"] == "promoted"
        return export

    assert served.serves(approved())
    second = approved(while_down=True)
    _promote(call := call_in("run", {}))
    assert "Cannot deploy m-frozen" in str(call.context["ti"].xcom_push.mock_calls)
    Path("serving").unlink()
    Path("away").rename("serving")
    _promote(call_in("run", {}))
    assert served.serves(second) and coldchain.audit().ok


def timeline(monkeypatch, pending_at, seconds):
    """When, on a clock that only sleeping moves, a trigger polls and when it fires."""
    polls, events, now = [], [], 0

    async def sleep(wait):
        nonlocal now
        if (now := now + wait) > seconds:
            raise asyncio.CancelledError

    async def watch():
        async for _ in trigger.run():
            events.append(now)

    trigger = RegistryTrigger(poll_seconds=10)
    monkeypatch.setattr(trigger, "_poll", lambda: polls.append(now) or pending_at(now))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(watch())
    return polls, events


def test_the_trigger_fires_for_new_work_and_ever_less_for_old(monkeypatch):
    def pending_at(now):
        return ["a"] * (20 <= now < 1200) + ["b"] * (1100 <= now < 1120)

    assert timeline(monkeypatch, pending_at, 3000)[1] == [20, 80, 200, 440, 740, 1040, 1100, 1160]


def test_the_trigger_backs_off_while_mlflow_is_down(monkeypatch):
    def pending_at(now):
        if now < 700:
            raise coldchain.Unavailable("down")
        return ["a"]

    assert timeline(monkeypatch, pending_at, 925) == ([0, 10, 30, 70, 150, 310, 610, 910, 920], [910])


def test_only_the_tasks_that_build_go_to_the_large_workers():
    large = {"build_queue": "large", "executor_config": {"size": "large"}}
    with DAG("mine", default_args={"queue": "small"}) as dag:
        promote_followers(export_model.partial(**large).expand(model_uri=pending_exports()))
    builds = ["export.freeze", "export.convert", "export.check"]
    assert [task.task_id for task in dag.tasks if task.queue != "small"] == builds
    assert [task.task_id for task in dag.tasks if task.executor_config] == builds


def test_the_first_build_stage_gives_the_key_that_a_worker_with_a_builder_would(shop, monkeypatch):
    def pull():
        with monkeypatch.context() as light:
            light.setattr("coldchain.builder.toolchain", None)
            return handover.pull(shop.services, uri, has_builder=False)

    uri = shop.source()
    export = handover.publish(shop.services, handover.build(shop.services, pull(), "freeze"))
    assert coldchain.export(uri) == export
    again = handover.build(shop.services, pull(), "freeze")
    assert again.listing is None and handover.publish(shop.services, again) == export
    assert list(shop.store.list("staging")) == []


@pytest.mark.parametrize(
    ("error", "try_number", "kept"), [("Unavailable", 6, True), ("Unavailable", 7, False), ("OutOfResources", 1, False)]
)
def test_staged_files_go_with_the_last_try(shop, error, try_number, kept):
    ticket = handover.pull(shop.services, shop.source(error=error)).model_dump(mode="json")
    call = Call(shop.services, {"ti": mock.Mock(try_number=try_number, max_tries=6)}, mock.Mock())
    with pytest.raises(coldchain.Unavailable):
        _run_stage(call, "freeze", ticket)
    assert bool(list(shop.store.list("staging"))) == kept
    if not kept:
        with pytest.raises(coldchain.UsageError, match="Start again from the task pull"):
            _run_stage(call, "freeze", ticket)


def test_a_time_out_can_reject_and_cannot_approve():
    def timed_out(default):
        event = {"chosen_options": [default], "params_input": {}, "responded_by_user": None, "timedout": True}
        ask = approval_dag(defaults=default).get_task("ask")
        return ask.execute_complete({"ti": mock.Mock()}, event | {"responded_at": datetime.now(UTC)})

    assert timed_out("Reject") == {"approved": False, "by": "The time-out"}
    with pytest.raises(AirflowFailException, match="Only a person can approve"):
        timed_out("Approve")


@pytest.mark.parametrize("extra", ["role_arn", "profile_name", "aws_access_key_id", "aws_session_token", "profile"])
def test_without_the_amazon_provider_another_identity_is_an_error(connect, extra):
    connect("STORE", {"extra": {"store": "s3://models", extra: "other"}})
    with pytest.raises(coldchain.UsageError, match="The connection coldchain_store has"):
        read_connections(with_key=False)


def test_and_any_other_extra_is_a_warning(connect):
    connect("STORE", {"extra": {"store": "s3://models", "verify": False, "role_arn": ""}})
    with mock.patch("coldchain.airflow.aws.log") as log:
        assert read_connections(with_key=False).s3.verify is None
    assert log.warning.call_args.args[2] == "verify"


@pytest.mark.parametrize("find", [compat.find_connection, compat.find_variable])
def test_an_api_server_that_fails_is_not_taken_for_having_nothing(find, monkeypatch):
    missing = ErrorType.CONNECTION_NOT_FOUND if find is compat.find_connection else ErrorType.VARIABLE_NOT_FOUND
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", comms := mock.Mock(), raising=False)
    comms.send.return_value = ErrorResponse(error=missing)
    assert find("name") is None
    comms.send.return_value = ErrorResponse(error=ErrorType.API_SERVER_ERROR)
    with pytest.raises(coldchain.Unavailable, match="API_SERVER_ERROR"):
        find("name")
