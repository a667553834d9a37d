"""Labelled files as people save them: each gives the figures of a clean one, or a message that names the cause."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import coldchain
from coldchain.compiler.checks.probes.samples import Labelling, read_labelled
from coldchain_registry.bundle import TensorSpec
from tests.evaluation.linear import GOOD, churn, folder

pytestmark = pytest.mark.usefixtures("in_process")
evaluate = partial(coldchain.evaluate, data="d.csv", label="y", allow_unsigned=True)
CLEAN = "x_0,x_1,x_2,y\n1.5,0,0,1\n-1,0,0,0\n-2,0,0,1\n3,0,0,1\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeffy\r\n\r\n Y ;X 0;X 1;X 2\r\nTRUE;1,5;0;0\r\nFALSE;-1;0;0\r\n;;;\r\nyes;-2;0;0\r\n1,0;3;0;0", {}),
        (",a,town,b,c,y\n0,1.5,P,0,0,1.0\n1,-1,Q,0,0,0.0\n,a,town,b,c,y\n2,-2,P,0,0,1.0\n3,3,Q,0,0,1.0\n", {}),
        ("shop,a,b,c,y\n7,1.5,0,0,1\n7,-1,0,0,0\n8,-2,0,0,1\n8,3,0,0,1\n", {"slices": ["shop"]}),
        ("id,c,b,a,y\n1,0,0,1.5,1\n2,0,0,-1,0\n3,0,0,-2,1\n4,0,0,3,1\n", {"features": ["a", "b", "c"]}),
        ("a,b,c,y\n1.5,0,0,left\n-1,0,0,stayed\n-2,0,0, left \n3,0,0,left\n", {"classes": ["stayed", "left"]}),
    ],
)
def test_the_same_rows_give_the_same_figures(text, options):
    Path("d.csv").write_bytes(text.encode())
    found = evaluate(folder("m", GOOD), metrics=["accuracy", "recall"], **options).overall
    assert (found.rows, [figure.value for figure in found.metrics.values()]) == (4, [3 / 4, 2 / 3])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "d.csv is empty"),
        ("x_0,x_1,x_2,y\n", {}, "d.csv has no rows"),
        (CLEAN, {"label": "churned"}, "d.csv has no label column 'churned'"),
        (CLEAN, {"slices": ["region"]}, "no slice column 'region'"),
        (CLEAN + "1,0,0,2\n", {}, r"unknown classes: '2' \(first in row 6\)"),
        (CLEAN + "1,0,0,maybe\n", {}, "unknown classes: 'maybe'"),
        (CLEAN + "1,0,0,\n", {}, "label 'y' in row 6 of d.csv is empty"),
        (CLEAN + "1,0,0,nan\n", {"task": "regression"}, "in row 6 of d.csv is nan"),
        (CLEAN + "1,,0,1\n", {}, "Row 6, column 2 of d.csv has ''"),
        (CLEAN + "1,5,0,0,1\n", {}, "Row 6 of d.csv has more cells"),
        ("a,b,y\n1,2,1\n", {}, "Besides its label d.csv has 2 columns"),
        ("id,a,b,c,y\n1,1,2,3,1\n", {}, "List the model's as features"),
        (CLEAN, {"features": ["x_0", "x_1", "y"]}, "cannot also be a feature"),
        (CLEAN, {"features": ["x_0", "x_1"]}, "2 features are listed"),
        (CLEAN, {"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        (CLEAN, {"metrics": ["accuracy", "rmse"]}, "rmse is not for this task"),
        (CLEAN, {"classes": ["0", "1", "2"]}, "not a score for each of 3 classes"),
        (CLEAN, {"metrics": ["absent.py:f"]}, "absent.py of the metric function f does not exist"),
        (CLEAN, {"variant": "litert"}, "no variant 'litert'"),
        (CLEAN, {"output": "z"}, "no output 'z'"),
        (CLEAN, {"data": "absent.csv"}, "absent.csv: No such file"),
        (CLEAN, {"page": "d.csv"}, "is not a page"),
    ],
)
def test_what_is_wrong_is_named(text, options, message):
    Path("d.csv").write_text(text)
    with pytest.raises(coldchain.UsageError, match=message):
        evaluate(folder("m", GOOD), **options)
    assert Path("d.csv").read_text() == text


def test_a_slice_is_one_however_its_value_was_typed(caplog):
    towns = ["Le Pré", "Le  Pre\u0301", "\uff2ce\xa0Pré", "LE PRÉ", ""]
    Path("d.csv").write_text("a,b,c,y,town\n" + "".join(f"1,0,0,1,{town}\n" for town in towns), encoding="utf-8")
    found = evaluate(folder("m", GOOD), slices=["town"], metrics=["accuracy"]).slices
    assert {item.name: item.rows for item in found} == {"town=(empty)": 1, "town=LE PRÉ": 1, "town=Le Pré": 3}
    assert "differ only in case" in caplog.text


def test_arrays_with_one_hot_labels_and_with_none():
    np.savez("d.npz", x=np.eye(3), y=np.eye(3)[[0, 1, 1]])
    model = folder("m", np.eye(3), "Softmax")
    assert evaluate(model, data="d.npz").overall.metrics["accuracy"].value == 2 / 3
    with pytest.raises(coldchain.UsageError, match=r"d\.npz has no label array 'label'"):
        evaluate(model, data="d.npz", label="label")


def test_a_row_with_no_answer_is_never_left_out():
    Path("d.csv").write_text(CLEAN + "nan,0,0,1\n")
    with pytest.raises(coldchain.CheckFailed, match="not a finite number for row 6"):
        evaluate(folder("m", GOOD))


def test_a_mark_is_unclear_only_if_no_row_of_the_whole_file_settles_it():
    inputs, rows = {"x": TensorSpec(tensor="", dtype="float32", shape=(None, 1))}, "x;y\n" + "1,250;1\n" * 40_000
    Path("d.csv").write_text(rows + "0,5;1\n")
    assert {*np.vstack([block.inputs["x"] for block in read_labelled(Path("d.csv"), inputs, Labelling("y"))]).flat} == {
        1.25,
        0.5,
    }
    Path("d.csv").write_text(rows)
    with pytest.raises(coldchain.UsageError, match=r"Row 2, .* decimals or for thousands"):
        list(read_labelled(Path("d.csv"), inputs, Labelling("y")))


def test_a_table_is_never_in_memory_at_once(monkeypatch):
    monkeypatch.setattr("coldchain.compiler.checks.probes.samples.tables._BLOCK_CELLS", 1000)
    churn(20_000, "d.csv")
    inputs = {"x": TensorSpec(tensor="", dtype="float32", shape=(None, 3))}
    tracemalloc.start()
    rows = sum(len(block.numbers) for block in read_labelled(Path("d.csv"), inputs, Labelling("churned")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 20_000 and peak < Path("d.csv").stat().st_size
