import json
from datetime import timedelta
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.promotion.gates import contract_breaks
from coldchain_registry.signing.keys import SigningKey
from tests.registry.shop import configure, findings, moves

STRICT = """
[models.m.policy.aliases.production]
requires_alias = "staging"
approval = true
max_size_growth = 0.1
metrics.accuracy = { min = 0.9, max_drop = 0.01 }
metrics.loss = { max = 1 }
"""
PROMOTE = ("promote", "m-frozen", 2, "--alias", "production")


def test_a_refusal_lists_every_failed_gate_with_its_figures(shop, cli):
    shop.promoted(metrics={"accuracy": 0.95})
    shop.export(metrics={"accuracy": 0.93}, size=150, width=5, verdict="inconclusive")
    configure(STRICT)
    status, output, error = cli(*PROMOTE, "--json")
    assert status == 4
    assert [line.strip() for line in error.splitlines()[-7:]] == [
        "equivalence: the check's verdict is inconclusive",
        'contract: callers of version 1 would break: input "x" was float32[?, 4] and is float32[?, 5]; '
        'output "y" was float32[?, 4] and is float32[?, 5]',
        "metrics.accuracy: accuracy is 0.93, at least 0.9, must be at least 0.94 (version 1 has 0.95)",
        "metrics.loss: the training run has no finite value of loss",
        "size: graphdef has 150 bytes and had 100 in version 1: +50.0%, and the limit is +10.0%",
        "requires_alias: staging is held by no version",
        "approval: a person must approve; name them with --approved-by",
    ]
    assert [gate["verdict"] for gate in json.loads(output)["gates"]] == ["pass"] * 2 + ["fail"] * 7
    status, output, _ = cli(*PROMOTE, "--dry-run")
    assert status == 4 and output.count(" pass ") == 2 and output.count(" fail ") == 7
    assert (moves(), shop.aliases()) == ([("promote", "production", 1)], {"production": 1})


def test_gates_pass_at_their_bounds_and_the_log_keeps_waivers(shop, cli):
    shop.promoted(metrics={"accuracy": 0.95})
    shop.export(metrics={"accuracy": 0.94, "loss": float("nan")}, size=110)
    configure(STRICT)
    coldchain.promote("m-frozen", 2, "staging")
    flags = ["--waive", "metrics.loss=not logged", "--approved-by", "approver", "--reason", "why", "--by", "operator"]
    assert cli(*PROMOTE, *flags, "--dry-run")[0] == 0
    assert shop.aliases() == {"production": 1, "staging": 2}
    assert cli(*PROMOTE, *flags)[0] == 0
    entry = coldchain.history("m-frozen").aliases["production"]
    assert (entry.by, entry.approved_by, entry.reason) == ("operator", "approver", "why")
    assert {gate.gate: gate.waiver for gate in entry.gates if gate.verdict != "pass"} == {"metrics.loss": "not logged"}
    assert coldchain.pull("models:/m-frozen@production", "bundle").manifest.source.version == 2


def test_a_metric_edited_after_the_export_opens_no_gate(shop):
    shop.export(metrics={"accuracy": 0.5})
    shop.client.log_metric(shop.client.get_model_version("m", "1").run_id, "accuracy", 0.99, step=1)
    configure("[models.m.policy.aliases.production]\nmetrics.accuracy.min = 0.9")
    with pytest.raises(coldchain.CheckFailed, match=r"accuracy is 0\.5"):
        coldchain.promote("m-frozen", 1, "production")


def test_wrong_requests_change_nothing(shop, cli):
    shop.export()
    for arguments, message in [
        ("promote m-frozen 1 --alias a --waive signature=x", "cannot be waived"),
        ("promote m-frozen 1 --alias a --waive digests=x", "cannot be waived"),
        ("promote m-frozen 1 --alias a --waive approval=x", "cannot be waived"),
        ("promote m-frozen 1 --alias a --waive contract", "needs a reason"),
        ("promote m-frozen 1 --alias a --waive contrct=x", "Did you mean 'contract'"),
        ("promote m-frozen 1 --alias latest", "reserves"),
        ("promote m-frozen 1 --alias a/b", "is not an alias"),
        ("promote m-frozen 2 --alias a", "no version 2"),
        ("promote m 1 --alias a", "versions of m-frozen"),
        ("rollback m-frozen --alias a", "Nothing was ever promoted"),
        ("history m-frozn", "Did you mean 'm-frozen'"),
        ("history m-frozen --at yesterday", "is not a time"),
        ("audit m", "versions of m-frozen"),
        ("audit m-frozen --head 12", "is not the head"),
    ]:
        status, _, error = cli(*arguments.split())
        assert status == 2 and message in error, arguments
    assert (moves(), shop.aliases()) == ([], {})


def test_gates_under_the_wrong_name_are_pointed_out(shop, cli):
    shop.export()
    configure("[models.m-frozen.policy.aliases.production]\napproval = true")
    status, _, error = cli("promote", "m-frozen", 1, "--alias", "production")
    assert status == 2 and "[models.m.policy]" in error
    configure(STRICT)
    assert "Did you mean 'm@production'" in cli("promote", "m-frozen", 1, "--alias", "Production")[2]


def test_rollbacks_go_further_back_through_no_gate(shop, cli):
    for _ in range(3):
        shop.promoted()
    configure(STRICT)
    assert [coldchain.rollback("m-frozen", "production").version for _ in range(2)] == [2, 1]
    status, _, error = cli("rollback", "m-frozen", "--alias", "production")
    assert status == 2 and "no holder before version 1" in error
    configure("")
    coldchain.promote("m-frozen", 3, "production")
    shop.client.delete_model_version("m-frozen", "1")  # the store still has it
    assert coldchain.rollback("m-frozen", "production").version == 4
    assert coldchain.pull("models:/m-frozen@production", "bundle").manifest.source.version == 1


def test_a_late_retry_does_not_repeat_its_move(shop):
    shop.promoted(), shop.export(), shop.export()
    coldchain.promote("m-frozen", 2, "production", operation="first")
    coldchain.promote("m-frozen", 3, "production")
    assert coldchain.promote("m-frozen", 2, "production", operation="first").outcome == "unchanged"
    assert shop.aliases() == {"production": 3}
    assert [coldchain.rollback("m-frozen", "production", operation="undo").version for _ in range(2)] == [2, 2]
    with pytest.raises(coldchain.UsageError, match="used for something else"):
        coldchain.promote("m-frozen", 3, "production", operation="first")


def test_a_racer_that_loses_the_slot_runs_its_gates_again(shop, monkeypatch):
    shop.export(metrics={"accuracy": 0.91}), shop.export(metrics={"accuracy": 0.99})
    configure("[models.m.policy.aliases.production]\nmetrics.accuracy.max_drop = 0")
    claim = type(shop.store).claim

    def overtaken(*arguments):
        monkeypatch.setattr(type(shop.store), "claim", claim)
        coldchain.promote("m-frozen", 2, "production")
        return claim(*arguments)

    monkeypatch.setattr(type(shop.store), "claim", overtaken)
    with pytest.raises(coldchain.CheckFailed, match=r"version 2 has 0\.99"):
        coldchain.promote("m-frozen", 1, "production")
    assert moves() == [("promote", "production", 2)]


def test_history_answers_for_a_time(shop, cli):
    shop.promoted(), shop.export()
    coldchain.promote("m-frozen", 2, "production", by="operator", reason="one\n2  forged entry")
    first, second = coldchain.history("m-frozen").entries
    assert coldchain.history("m-frozen", at=first.time - timedelta(days=1)).aliases == {}
    assert coldchain.history("m-frozen", at=first.time.isoformat()).aliases == {"production": first}
    assert coldchain.history("m-frozen", at=f"{second.time:%Y-%m-%d %H:%M:%S} UTC").aliases == {"production": second}
    assert 'version 1 -> 2, promoted by operator, "one\\n2  forged entry"' in cli("history", "m-frozen")[1]


def test_rotation_keeps_old_bundles_and_entries_valid(s3_shop, monkeypatch):
    s3_shop.promoted()
    old = s3_shop.services.signing_key
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY_PEM", (new := SigningKey.generate()).private_pem.decode())
    assert any("not trusted" in finding for finding in findings())
    Path("trusted").mkdir()
    Path("trusted/old.pem").write_bytes(old.public_pem)
    Path("trusted/new.pem").write_bytes(new.public_pem)
    monkeypatch.setenv("COLDCHAIN_TRUSTED_KEYS", "trusted")
    s3_shop.promoted()
    assert findings() == []
    assert [coldchain.pull(f"models:/m-frozen/{n}", "bundle").signed_by for n in (1, 2)] == [old.id, new.id]
    stored = [item.key for prefix in ("bundles", "log", "exports", "sources") for item in s3_shop.store.list(prefix)]
    assert not any(b"PRIVATE KEY" in s3_shop.store.read(key) for key in stored)


@pytest.mark.parametrize(
    ("inputs", "outputs", "breaks"),
    [
        ({"x": (None, None)}, {"y": (None, 3), "extra": (1,)}, []),
        ({"x": None}, {"y": (1, 3)}, []),
        ({"x": (1, 4)}, {"y": (None, None)}, ['input "x" was', 'output "y" was']),
        ({"x": (None, 4), "more": ()}, {"z": (None, 3)}, ['input "more" is new', 'output "y" is gone']),
    ],
)
def test_inputs_may_widen_and_outputs_may_narrow(inputs, outputs, breaks):
    def contract(*sides):
        specs = [{k: TensorSpec(tensor=k, dtype="float32", shape=v) for k, v in side.items()} for side in sides]
        return Contract(inputs=specs[0], outputs=specs[1])

    found = contract_breaks(contract({"x": (None, 4)}, {"y": (None, 3)}), contract(inputs, outputs))
    assert len(found) == len(breaks) and all(map(str.startswith, found, breaks))


def test_a_version_of_none_is_not_taken_for_the_newest(shop):
    shop.export()
    with pytest.raises(coldchain.UsageError, match="which version"):
        coldchain.promote("m-frozen", None, "production")
    assert shop.aliases() == {}
