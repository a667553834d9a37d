"""The gate `evaluation`, and who may approve."""

import json
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import pytest

import coldchain
from coldchain_registry.bundle.digests import file_digest
from coldchain_registry.publish import exports
from tests.evaluation.linear import BLIND, GOOD, POLICY, Models, churn, run
from tests.models import register
from tests.registry.shop import configure, findings, moves


def evaluation_gate(promotion):
    (gate,) = [gate for gate in promotion.gates if gate.gate == "evaluation"]
    return gate


@pytest.fixture
def held(models):
    """Version 1 is good, and holds production."""
    churn()
    configure(POLICY)
    models.export(GOOD)
    coldchain.promote("m-frozen", 1, "production")
    return models


@pytest.mark.slow
def test_a_model_trained_on_flipped_labels_is_kept_out_whatever_it_logged(services, monkeypatch, cli):
    import keras
    from sklearn.datasets import load_breast_cancer
    from sklearn.metrics import accuracy_score

    cancer = load_breast_cancer()
    x = ((cancer.data - cancer.data.mean(0)) / cancer.data.std(0)).astype("float32")
    train, held_out = slice(0, None, 2), slice(1, None, 2)
    table = pd.DataFrame(x[held_out], columns=cancer.feature_names)
    table.assign(churned=cancer.target[held_out], region="any").to_csv("holdout.csv", index=False)
    true = []
    with monkeypatch.context() as patch:  # the builds run here, and the evaluation in a real child
        patch.setattr("coldchain.builder.run_isolated", lambda function, *arguments, **_: function(*arguments))
        for labels in (cancer.target, 1 - cancer.target):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((30,), name="cells"), keras.layers.Dense(1, "sigmoid", name="p")])
            model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy")
            model.fit(x[train], labels[train], epochs=3, verbose=0)
            true.append(accuracy_score(cancer.target[held_out], np.array(model(x[held_out]))[:, 0] > 0.5))
            coldchain.export(register(services, model, "m", metrics={"accuracy": 0.93}))
    assert true[0] > 0.9 > 0.1 > true[1]
    coldchain.promote("m-frozen", 1, "production")
    logged = "[models.m.policy.aliases.production]\nmetrics.accuracy = { min = 0.9, max_drop = 0.01 }\n"
    configure(logged)
    assert coldchain.promote("m-frozen", 2, "production", dry_run=True).outcome == "allowed"

    configure(logged + POLICY)
    status, output, error = cli("promote", "m-frozen", 2, "--alias", "production", "--json")
    (gate,) = [gate for gate in json.loads(output)["gates"] if gate["verdict"] == "fail"]
    accuracy = gate["evaluation"]["overall"]["metrics"]["accuracy"]
    assert (status, gate["gate"], [accuracy["baseline"], accuracy["value"]]) == (4, "evaluation", true)
    assert f"evaluation: accuracy is {true[1]:.6g}, must be at least 0.8" in error
    assert moves() == [("promote", "production", 1)]


def test_a_drop_on_one_slice_refuses_and_a_waiver_keeps_the_figures(held):
    held.export(BLIND)
    with pytest.raises(
        coldchain.CheckFailed, match=r"on region=north \(100 rows\) accuracy is 0\.\d+, must be"
    ) as refusal:
        coldchain.promote("m-frozen", 2, "production")
    gate = evaluation_gate(refusal.value.promotion)
    assert -0.05 < gate.evaluation.overall.metrics["accuracy"].difference < 0
    assert "region=south" not in gate.detail and "too few rows to judge: region=island (5)" in gate.detail
    assert f"{gate.evaluation.overall.changed} of 1,000 predictions changed" in gate.detail

    coldchain.promote("m-frozen", 2, "production", waive={"evaluation": "the north has closed"})
    signed = evaluation_gate(coldchain.history("m-frozen").aliases["production"])
    assert (signed.verdict, signed.evaluation) == ("waived", gate.evaluation)
    assert signed.evaluation.data_digest == file_digest(Path("holdout.csv")) and findings() == []
    key = max(item.key for item in held.shop.store.list("log"))
    held.shop.overwrite(key, held.shop.store.read(key).replace(signed.evaluation.data_digest.encode(), b"0" * 64))
    assert any("Entry 2 was edited" in finding for finding in findings())


@pytest.mark.parametrize(
    ("bounds", "outcome"),
    [
        ("accuracy = { min = 0.8 }", "refused"),
        ("accuracy = { min = 0.8, slice_min = 0.5 }", "allowed"),
        ("accuracy = { max_drop = 0.05 }", "refused"),
        ("accuracy = { max_drop = 0.5 }", "allowed"),
        ("log_loss = { max_rise = 0.01 }", "refused"),
        ('wrong = { function = "own.py:wrong", max = 100 }', "allowed"),
        ('wrong = { function = "own.py:wrong", max = 10 }', "refused"),
    ],
)
def test_each_bound_holds_on_slices_with_paths_from_the_settings_file(held, monkeypatch, bounds, outcome):
    held.export(BLIND)
    Path("own.py").write_text("def wrong(labels, predicted, scores):\n    return (labels != (scores > 0.5)).sum()\n")
    configure(f'home = ".coldchain"\n{POLICY.partition("metrics.")[0]}metrics.{bounds}')
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert coldchain.promote("m-frozen", 2, "production", dry_run=True, config="../coldchain.toml").outcome == outcome


def test_reconcile_runs_the_gate_and_does_not_blame_a_model_for_missing_data(held):
    configure('[models.m.policy.aliases.production]\nfollow = "champion"\n' + POLICY)
    held.export(BLIND, alias="champion")
    Path("holdout.csv").unlink()
    assert ["Cannot read the labelled data" in item.error for item in coldchain.reconcile().failures] == [True]
    churn()
    assert [item.state for item in coldchain.reconcile().promotions] == ["refused"]
    held.export(GOOD, alias="champion")
    assert [item.state for item in coldchain.reconcile().promotions] == ["promoted"]
    Path("holdout.csv").unlink()
    waived = coldchain.promote("m-frozen", 2, "production", waive={"evaluation": "the data is gone"})
    assert evaluation_gate(waived).verdict == "waived"


def test_a_holder_that_cannot_run_blocks_only_comparisons(held):
    held.export(GOOD)
    record = exports.read_record(held.shop.store, coldchain.history("m-frozen").entries[0].holder.key)
    held.shop.overwrite(f"{record.prefix}/onnx/model.onnx", b"damaged")
    gate = evaluation_gate(coldchain.promote("m-frozen", 2, "production", dry_run=True))
    assert gate.verdict == "fail" and "the holder could not be run" in gate.detail
    configure(POLICY.replace(", max_drop = 0.05", ""))
    assert coldchain.promote("m-frozen", 2, "production").outcome == "moved"


def test_the_variant_is_the_one_that_will_be_served(held):
    held.export(GOOD)
    assert evaluation_gate(coldchain.history("m-frozen").entries[0]).evaluation.candidate.variant == "onnx"
    layouts = 'deploy = [{ to = "a", layout = "triton" }, { to = "b", layout = "tfserving" }]'
    configure(f"[models.m.policy.aliases.production]\n{layouts}{POLICY}")
    gates = coldchain.promote("m-frozen", 2, "production", dry_run=True).gates
    assert [gate.verdict for gate in gates if gate.gate == "evaluation"] == ["pass", "fail"]
    assert gates[-1].detail.startswith("the savedmodel variant is to be judged")
    configure(POLICY + 'variant = "onnx-int8"')
    gate = evaluation_gate(coldchain.promote("m-frozen", 2, "production", dry_run=True))
    assert (gate.verdict, gate.detail) == ("fail", "the onnx-int8 variant is to be judged, and this export has none")


def test_data_in_s3(s3_shop, monkeypatch):
    monkeypatch.setattr("coldchain.builder.run_isolated", run)
    churn()
    Models(s3_shop).export(GOOD)
    url = f"s3://{s3_shop.store.bucket}/held out/holdout.csv"
    configure(POLICY.replace("holdout.csv", url))
    with pytest.raises(coldchain.UsageError, match=r"holdout\.csv does not exist"):
        coldchain.promote("m-frozen", 1, "production")
    boto3.session.Session().client("s3").upload_file("holdout.csv", s3_shop.store.bucket, "held out/holdout.csv")
    signed = evaluation_gate(coldchain.promote("m-frozen", 1, "production").entry).evaluation
    assert (signed.data, signed.data_digest) == (url, file_digest(Path("holdout.csv")))
    by_hand = coldchain.evaluate("models:/m-frozen@production", data=url, label="churned", metrics=["accuracy"])
    assert by_hand.overall == signed.overall


def test_the_approver_is_not_the_promoter(shop, cli):
    shop.export()
    promote = ("promote", "m-frozen", 1, "--alias", "production", "--by", "release manager")
    configure("[models.m.policy.aliases.production]\napproval = true")
    assert cli(*promote, "--approved-by", "release manager", "--dry-run")[0] == 0
    configure("[models.m.policy.aliases.production]\nseparate_approver = true")
    assert cli(*promote)[0] == 4
    for name in ("release manager", " Release  MANAGER\u200b"):
        status, _, error = cli(*promote, "--approved-by", name)
        assert status == 4 and "is the promoter, so someone else must approve" in error
    assert cli(*promote, "--approved-by", "risk officer")[0] == 0
