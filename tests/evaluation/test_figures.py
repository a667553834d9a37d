"""Every figure against scikit-learn and SciPy, on predictions that NumPy works out from the weights."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as sk

import coldchain
from coldchain.compiler.evaluation.metrics import _BUILT_IN
from coldchain.compiler.evaluation.predictions import Predictions
from coldchain_registry.bundle.digests import file_digest
from tests.evaluation.linear import BLIND, GOOD, churn, folder, linear

pytestmark = pytest.mark.usefixtures("in_process")
evaluate = partial(coldchain.evaluate, data="holdout.csv", label="churned", allow_unsigned=True)


def values(rows, side="value"):
    return {name: getattr(figure, side) for name, figure in rows.metrics.items()}


def test_a_binary_task_overall_and_on_slices():
    table = churn()
    found = evaluate(folder("new", BLIND), folder("old", GOOD), slices=["region"])
    assert (found.task, found.data_digest) == ("binary", file_digest(Path("holdout.csv")))
    assert [(item.name, item.rows, item.metrics) for item in found.too_small] == [("region=island", 5, {})]
    assert [item.name for item in found.judged] == ["all rows", "region=north", "region=south"]
    for rows in found.judged:
        part = table[table.region == rows.value] if rows.value else table
        y, new, old = part.churned, *(expit(linear(part, weights))[:, 0] for weights in (BLIND, GOOD))
        for side, p in (("value", new), ("baseline", old)):
            expected = {
                name: getattr(sk, f"{name}_score")(y, p > 0.5) for name in ("accuracy", "precision", "recall", "f1")
            }
            expected |= {"roc_auc": sk.roc_auc_score(y, p), "log_loss": sk.log_loss(y, p)}
            assert values(rows, side) == pytest.approx(expected, abs=1e-4)
        assert (rows.rows, rows.changed) == (len(part), ((new > 0.5) != (old > 0.5)).sum())


def test_the_interval_is_a_paired_bootstrap():
    table = churn()
    found = evaluate(folder("new", BLIND), folder("old", GOOD), metrics=["accuracy"]).overall.metrics["accuracy"]
    right = [((linear(table, weights)[:, 0] > 0) == table.churned).to_numpy(float) for weights in (BLIND, GOOD)]

    def difference(new, old, axis):
        return (new - old).mean(axis)

    expected = stats.bootstrap(right, difference, paired=True, method="percentile", n_resamples=2000, rng=1)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval), abs=0.003)
    same = evaluate("new", "new", metrics=["accuracy", "roc_auc"]).overall
    assert same.changed == 0 and [figure.interval for figure in same.metrics.values()] == [(0, 0), (0, 0)]


@pytest.mark.parametrize("last", ["Softmax", "Identity", "ArgMax"])
def test_several_classes_from_probabilities_logits_or_class_numbers(last):
    table, weights, names = churn(203), np.diag([2, 1, 3]).tolist(), ["stay", "pause", "leave"]
    labels = (linear(table, np.eye(3)) + np.random.default_rng(1).normal(0, 0.5, (203, 3))).argmax(1)
    table.assign(churned=np.array(names)[labels]).to_csv("holdout.csv", index=False)
    found = evaluate(folder("m", weights, last, batch=8), classes=names)
    scores = softmax(linear(table, weights).astype(float), axis=1)
    predicted = scores.argmax(1)
    expected = {
        "accuracy": sk.accuracy_score(labels, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "f1": sk.f1_score(labels, predicted, average="macro"),
    }
    expected |= {} if last == "ArgMax" else {"log_loss": sk.log_loss(labels, scores)}
    assert (found.task, found.overall.rows, found.candidate.logits) == ("multiclass", 203, last == "Identity")
    assert values(found.overall) == pytest.approx(expected, abs=1e-5)
    if last != "ArgMax":
        auc = evaluate("m", classes=names, metrics=["roc_auc"]).overall.metrics["roc_auc"].value
        assert auc == pytest.approx(sk.roc_auc_score(labels, scores, multi_class="ovr"), abs=1e-4)


def test_regression_from_arrays_with_a_function_of_the_users():
    table = churn(300)
    y, region = linear(table, [1, 2, 3]) + 0.1, table.region.to_numpy(str)
    np.savez("holdout.npz", features=linear(table, np.eye(3)), price=y, region=region, id=np.arange(300))
    Path("own.py").write_text("def bias(labels, predicted):\n    return (predicted - labels).mean()\n")
    models = folder("new", [[1], [2], [2]], "Identity"), folder("old", [[1], [2], [3]], "Identity")
    p = linear(table, [1, 2, 2])
    found = evaluate(*models, data="holdout.npz", label="price", slices=["region"], page="page.html")
    expected = {"mae": sk.mean_absolute_error(y, p), "rmse": sk.root_mean_squared_error(y, p), "r2": sk.r2_score(y, p)}
    assert found.task == "regression" and values(found.overall) == pytest.approx(expected, rel=1e-5)
    assert Path("page.html").read_text().count("<circle") == 600
    own = evaluate(*models, data="holdout.npz", label="price", metrics=["own.py:bias"])
    bias = own.overall.metrics["bias"]
    assert (bias.value, bias.baseline) == pytest.approx(((p - y).mean(), -0.1), abs=1e-5)
    assert bias.interval[0] < bias.difference < bias.interval[1]
    assert own.functions == {"bias": file_digest(Path("own.py"))}


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_fast_form_of_each_metric_is_scikit_learns_on_the_resampled_rows(classes):
    random = np.random.default_rng(classes)
    if classes:
        scores = softmax(random.integers(3, size=(60, classes)), axis=1)  # with many ties
        labels = random.choice(classes, 60, p=softmax(-np.arange(classes)))
        model = Predictions(
            classes, labels, scores.argmax(1), scores[:, 1] if classes == 2 else scores, False, classes == 2
        )
    else:
        model = Predictions(0, random.normal(5, size=60), random.normal(5, size=60))
    draws = random.integers(60, size=(6, 60))
    weights = np.array([np.bincount(drawn, minlength=60) for drawn in draws], float)
    fast = {name: item for name, item in _BUILT_IN.items() if item.fast and item.regression == (not classes)}
    assert len(fast) >= 5
    for name, metric in fast.items():
        with np.errstate(invalid="ignore"):
            found = metric.fast(model)(weights)
        assert found.tolist() == pytest.approx([metric.value(model.take(drawn)) for drawn in draws]), name


def test_the_command_gives_a_table_json_and_a_page_in_which_text_stays_text(cli, chromium):
    hostile = "<img src=x onerror=document.title=1>"
    churn().replace("north", hostile).to_csv("holdout.csv", index=False)
    command = ["evaluate", folder("new", BLIND), folder("old", GOOD), "--data", "holdout.csv", "--label", "churned"]
    command += ["--slice", "region", "--allow-unsigned"]
    status, output, _ = cli(*command, "-o", "page.html")
    accuracy = json.loads(cli(*command, "--json")[1])["overall"]["metrics"]["accuracy"]
    row = next(line for line in output.splitlines() if line.startswith("all rows")).split()
    assert status == 0 and row[2:6] == ["1,000", "accuracy", f"{accuracy['value']:.4g}", f"{accuracy['baseline']:.4g}"]
    assert "95% interval" in output and "Too few rows to judge: region=island (5)" in output
    dom = chromium(Path("page.html").absolute().as_uri())
    assert "<img" not in dom and "region=&lt;img src=x" in dom
    assert (dom.count("<polyline"), dom.count('class="confusion')) == (4, 2)
