import io

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, Schema, TensorSpec

from coldchain.runtimes.csv_requests import accept_csv_requests
from coldchain.runtimes.inputs import feed_for


def spec(dtype, *shape):
    return {"dtype": dtype, "shape": [None, *shape]}


COLUMNS = {"age": spec("float32", 1), "visits": spec("int64"), "zip": spec("string", 1)}
TABLE = pd.DataFrame({"zip": ["00123", "é"], "label": [0, 1], "visits": [2**53 + 1, 4], "age": [30.5, None]}, [7, 3])
EXPECTED = {"age": [[30.5], [np.nan]], "visits": [2**53 + 1, 4], "zip": [[b"00123"], ["é".encode()]]}


@pytest.mark.parametrize(
    "data", [TABLE, TABLE.convert_dtypes(), TABLE.astype("category"), TABLE.astype(object), dict(TABLE[list(COLUMNS)])]
)
def test_columns_go_to_the_inputs_of_their_names(data):
    feed = feed_for(COLUMNS, data)
    assert [value.dtype.name for value in feed.values()] == ["float32", "int64", "object"]
    np.testing.assert_equal({name: value.tolist() for name, value in feed.items()}, EXPECTED)


def test_the_only_input_takes_a_whole_table_or_a_column_of_rows():
    rows = np.arange(8).reshape(2, 4)
    mixed = pd.DataFrame(rows).astype({0: "Int8", 2: "float64"})
    for data in (mixed, pd.DataFrame({"x": list(rows)}), pd.DataFrame({"other": rows.tolist()})):
        for shape in ((4,), (None,), (2, 2)):
            found = feed_for({"x": spec("float32", *shape)}, data)["x"]
            assert found.shape == (2, *(size or 4 for size in shape)) and found.ravel().tolist() == list(range(8))
    assert feed_for({"x": spec("int32", 1)}, [1, 2, 3])["x"].shape == (3, 1)
    assert feed_for({"x": spec("string")}, pd.DataFrame({"text": ["a"]}))["x"].tolist() == [b"a"]
    assert feed_for(COLUMNS, TABLE[:0])["zip"].shape == (0, 1)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (TABLE.drop(columns="age"), "no column 'age'"),
        (TABLE.assign(zip=["a", None]), "'zip' has a missing value"),
        (TABLE.assign(zip=[123, 4]), '"zip" must be string'),
        (TABLE.assign(zip=["a", 4]), '"zip" must be string'),
        (TABLE.assign(visits=[1.5, 2]), '"visits" must be int64'),
        (TABLE.assign(age=["1", "2"]), '"age" must be float32'),
        (TABLE.assign(age=pd.to_datetime(["2020-01-01"] * 2)), '"age" must be float32'),
        (TABLE.assign(age=[[1], [1, 2]]), "differ in shape"),
        (TABLE.rename(columns={"label": "age"}), "two columns named 'age'"),
    ],
)
def test_a_wrong_column_is_named(data, words):
    with pytest.raises(ValueError, match=words):
        feed_for(COLUMNS, data)


def parsed(text, *tensors):
    accept_csv_requests()
    schema = Schema([TensorSpec(np.dtype(dtype), shape, name) for name, dtype, shape in tensors])
    return {name: value.tolist() for name, value in scoring_server.parse_csv_input(io.StringIO(text), schema).items()}


def test_a_csv_request_keeps_text_as_it_was_typed():
    found = parsed('\ufeffzip,n\r\n00123,1\r\nNA,2\r\n"",3\r\n', ("n", "int32", (-1, 1)), ("zip", "str", (-1,)))
    assert found == {"n": [[1], [2], [3]], "zip": ["00123", "NA", ""]}
    assert parsed("any\n007\nnull\n", ("text", "str", (-1, 1))) == {"text": [["007"], ["null"]]}
    assert scoring_server.parse_csv_input(io.StringIO("a\n1\n"), Schema([ColSpec("long", "a")])).shape == (1, 1)


def test_a_csv_request_fills_a_matrix_and_must_have_a_header():
    matrix, table = ("x", "float64", (-1, 2)), pd.DataFrame([[0.1, 1 / 3], [3.0, 4.0]])
    for text in (table.to_csv(), table.to_csv(index=False, header=["a", "b"])):
        assert parsed(text, matrix) == {"x": table.to_numpy().tolist()}
    for text, words in ((table.to_csv(index=False, header=False), "first line"), ("a\n1\n", "must be"), ("", "CSV")):
        with pytest.raises(MlflowException, match=words):
            parsed(text, matrix)
