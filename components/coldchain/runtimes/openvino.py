"""OpenVINO, run on the CPU, in float32 unless the variant's properties say otherwise."""

import importlib
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from coldchain.runtimes.arrays import Arrays, Json, Runner, keeping_types
from coldchain.runtimes.domain import OutsideDomain


def import_openvino() -> Any:
    """Importing OpenVINO reports to its makers, unless its telemetry package seems to be missing."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def open_openvino(file: Path, contract: Json, options: Json) -> AbstractContextManager[Runner]:
    # Left to itself, OpenVINO computes in bfloat16 on processors that have it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_NUM_THREADS": options.get("threads", 0), **options.get("properties", {})}
    core, lock = import_openvino().Core(), threading.Lock()

    def new_request() -> Any:
        model = core.read_model(str(file))
        if shapes := options.get("shapes"):
            model.reshape({name: list(shape) for name, shape in shapes.items()})
        return core.compile_model(model, "CPU", settings).create_infer_request()

    request, known_shapes = new_request(), None

    def run(feed: Arrays) -> Arrays:
        nonlocal request, known_shapes
        if any(b"\0" in item for value in feed.values() if value.dtype == object for item in value.flat):
            raise OutsideDomain("The openvino variant takes no text that holds a zero byte.")
        feed = {name: value.astype("S") if value.dtype == object else value for name, value in feed.items()}
        with lock:
            try:
                # On one thread, `infer` swallows an error about shapes and returns the outputs of the call before.
                if (shapes := {name: value.shape for name, value in feed.items()}) == known_shapes:
                    results = request.infer(feed)
                else:
                    request.start_async(feed)
                    request.wait()
                    results = request.results
            except RuntimeError:
                request, known_shapes = new_request(), None  # a model that has failed once goes on failing
                raise
            known_shapes = shapes
        return {name: results[name] for name in contract["outputs"]}

    return nullcontext(keeping_types(run, contract))
