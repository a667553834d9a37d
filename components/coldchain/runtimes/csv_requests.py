"""CSV requests to `mlflow models serve`. MLflow refuses every one for a model whose signature is made of tensors."""

import importlib
import re
from contextlib import suppress
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Arrays, Json
from coldchain.runtimes.inputs import feed_for


def accept_csv_requests() -> None:
    """Give MLflow's server a reader for that case, and leave it the others. It has no hook, so this wraps its own."""
    with suppress(ImportError, AttributeError):
        server: Any = importlib.import_module("mlflow.pyfunc.scoring_server")
        if not hasattr(original := server.parse_csv_input, "reads_tensors"):

            def parse_csv_input(csv_input: Any, schema: Any = None) -> Any:
                if schema is None or not (schema.is_tensor_spec() and schema.has_input_names()):
                    return original(csv_input, schema)
                return _tensors(csv_input, schema)

            vars(parse_csv_input)["reads_tensors"] = True
            server.parse_csv_input = parse_csv_input


def _tensors(csv_input: Any, schema: Any) -> Arrays:
    from mlflow.exceptions import MlflowException

    specs = {
        tensor.name: {
            "dtype": "string" if tensor.type.kind == "U" else tensor.type.name,
            "shape": [None if size == -1 else size for size in tensor.shape],
        }
        for tensor in schema.inputs
    }
    try:
        feed = feed_for(specs, _read_table(csv_input, specs))
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"Cannot use the CSV request. {error}") from error
    return {name: _as_text(value) if value.dtype == object else value for name, value in feed.items()}


def _read_table(csv_input: Any, specs: Json) -> Any:
    """Text stays as it was typed, even if it looks like a number or a missing value."""
    import pandas as pd

    texts = [name for name, spec in specs.items() if spec["dtype"] == "string"]
    options: Json = {"dtype": str, "na_filter": False} if texts else {}
    if texts and (numbers := specs.keys() - texts):
        missing = {name: ["", "NA", "NaN", "nan", "null"] for name in numbers}
        options = {"dtype": dict.fromkeys(texts, str), "keep_default_na": False, "na_values": missing}
    table = pd.read_csv(csv_input, float_precision="round_trip", **options)
    table = table.drop(columns="Unnamed: 0", errors="ignore")  # the index, which `to_csv` writes by default
    names = list(table.columns)
    if names != list(map(str, range(len(names)))) and all(
        re.fullmatch(r"\s*[-+]?\.?\d[\d.eE+-]*\s*", n) for n in names
    ):
        raise ValueError("Its first line must name the columns, and holds numbers.")
    return table


def _as_text(value: Any) -> Any:
    return np.array([item.decode() for item in value.flat], dtype=str).reshape(value.shape)
