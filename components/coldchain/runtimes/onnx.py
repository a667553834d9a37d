"""ONNX, run in ONNX Runtime."""

import importlib
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from coldchain.runtimes.arrays import Arrays, Json, Runner, keeping_types
from coldchain.runtimes.domain import OutsideDomain

_decoded_texts = np.vectorize(lambda item: item.decode() if isinstance(item, bytes) else item, otypes=[object])


def import_onnxruntime() -> Any:
    """ONNX Runtime reads from the environment, as it starts, whether to report to its makers."""
    unset = "ORT_DISABLE_TELEMETRY" not in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        onnxruntime = importlib.import_module("onnxruntime")
        onnxruntime.disable_telemetry_events()
        return onnxruntime
    finally:
        if unset:
            os.environ.pop("ORT_DISABLE_TELEMETRY", None)


def as_onnx_takes(feed: Arrays) -> Arrays:
    """ONNX Runtime takes text as `str`."""
    return {name: _decoded_texts(value) if value.dtype == object else value for name, value in feed.items()}


def open_onnx(file: Path, contract: Json, options: Json) -> AbstractContextManager[Runner]:
    onnxruntime = import_onnxruntime()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.get("threads", 0), 3
    for name, shape in options.get("shapes", {}).items():
        for axis, size in enumerate(shape):
            settings.add_free_dimension_override_by_name(f"{name}_{axis}", size)
    session = onnxruntime.InferenceSession(str(file), settings, providers=["CPUExecutionProvider"])
    outputs = list(contract["outputs"])

    def run(feed: Arrays) -> Arrays:
        try:
            given = as_onnx_takes(feed)
        except UnicodeDecodeError as error:
            raise OutsideDomain(
                f"The onnx variant takes only UTF-8 text, which {error.object[:40]!r} is not."
            ) from error
        return dict(zip(outputs, session.run(outputs, given), strict=True))

    return nullcontext(keeping_types(run, contract))
