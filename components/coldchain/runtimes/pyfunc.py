"""Lets MLflow serve the bundle that this file is copied into. It needs no Coldchain, and verifies nothing.

Coldchain checks and times the ONNX, LiteRT and OpenVINO variants through these same functions.
"""

import importlib
import importlib.util
import json
import math
import os
import shutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

try:
    from coldchain_registry.errors import OutsideDomain
except ImportError:  # a server need not have Coldchain

    class UsageError(ValueError):
        """An input that this model does not answer."""

    OutsideDomain = UsageError  # type: ignore[assignment, misc]

Arrays = dict[str, Any]
Contract = dict[str, Any]
Runner = Callable[[Arrays], Arrays]

if __name__.startswith("coldchain_loader"):
    # Importing this file wrote a cache beside it, which the bundle's signature does not cover.
    shutil.rmtree(Path(__file__).with_name("__pycache__"), ignore_errors=True)


def open_graphdef(file: Path, contract: Contract, threads: int = 0) -> Runner:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read_bytes()), name="")
        session = tf.compat.v1.Session(config=config)
    fetches = {name: spec["tensor"] for name, spec in contract["outputs"].items()}
    return lambda feed: session.run(fetches, {contract["inputs"][name]["tensor"]: feed[name] for name in feed})


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def open_onnx(file: Path, contract: Contract, threads: int = 0) -> Runner:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    outputs = list(contract["outputs"])
    decoded = np.vectorize(lambda item: item.decode() if isinstance(item, bytes) else item, otypes=[object])

    def run(feed: Arrays) -> Arrays:
        try:
            given = {name: decoded(value) if value.dtype == object else value for name, value in feed.items()}
        except UnicodeDecodeError as error:
            raise OutsideDomain(
                f"The onnx variant takes only UTF-8 text, which {error.object[:40]!r} is not."
            ) from error
        return dict(zip(outputs, session.run(outputs, given), strict=True))

    return _keeping_types(run, contract)


def open_litert(file: Path, contract: Contract, threads: int = 0) -> Runner:
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(
        str(file), num_threads=threads or None
    )
    inputs, outputs = litert_ends(interpreter)
    shapes: dict[str, tuple[int, ...]] | None = None
    lock = threading.Lock()

    def result(name: str) -> Any:
        try:
            return interpreter.get_tensor(outputs[name]["index"])
        except ValueError:  # its Python interface cannot hand over an empty tensor
            details = litert_ends(interpreter)[1][name]
            if details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])

    def run(feed: Arrays) -> Arrays:
        nonlocal shapes
        with lock:
            if (wanted := {name: value.shape for name, value in feed.items()}) != shapes:
                shapes = None
                for name, shape in wanted.items():
                    interpreter.resize_tensor_input(inputs[name]["index"], shape)
                interpreter.allocate_tensors()
                shapes = wanted
            for name, value in feed.items():
                interpreter.set_tensor(inputs[name]["index"], value)
            interpreter.invoke()
            return {name: result(name) for name in contract["outputs"]}

    return _keeping_types(run, contract)


def litert_ends(interpreter: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The details of each input and output, under the keys of the model's signature if it has exactly one."""
    if len(interpreter.get_signature_list()) == 1:
        signature = interpreter.get_signature_runner()
        return signature.get_input_details(), signature.get_output_details()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return {item["name"]: item for item in inputs}, {item["name"]: item for item in outputs}


def import_openvino() -> Any:
    """Importing OpenVINO reports to its makers, unless its telemetry package seems to be missing."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def open_openvino(file: Path, contract: Contract, threads: int = 0) -> Runner:
    # Left to itself, OpenVINO computes in bfloat16 on processors that have it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    core, lock = import_openvino().Core(), threading.Lock()

    def new_request() -> Any:
        return core.compile_model(str(file), "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()

    request, known_shapes = new_request(), None

    def run(feed: Arrays) -> Arrays:
        nonlocal request, known_shapes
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

    return _keeping_types(run, contract)


def _keeping_types(run: Runner, contract: Contract) -> Runner:
    """Outside TensorFlow, bfloat16 crosses the ends as float32, and text comes back in several forms."""
    types = {spec["dtype"] for side in ("inputs", "outputs") for spec in contract[side].values()}
    if not types & {"bfloat16", "string"}:
        return run
    encoded = np.vectorize(lambda item: item.encode() if isinstance(item, str) else bytes(item), otypes=[object])

    def restored(value: Any, dtype: str) -> Any:
        return encoded(value) if dtype == "string" else value.astype(_numpy_type(dtype), copy=False)

    def converted(feed: Arrays) -> Arrays:
        results = run({name: x.astype("float32") if x.dtype.name == "bfloat16" else x for name, x in feed.items()})
        return {name: restored(value, contract["outputs"][name]["dtype"]) for name, value in results.items()}

    return converted


def _numpy_type(dtype: str) -> Any:
    if dtype == "bfloat16":
        return importlib.import_module("ml_dtypes").bfloat16
    return object if dtype == "string" else dtype


RUNTIMES = {"graphdef": open_graphdef, "onnx": open_onnx, "litert": open_litert, "openvino": open_openvino}


def with_domain_output(contract: Contract, domain: Mapping[str, Any] | None) -> Contract:
    """What a variant's file takes and gives: the contract, and the output that reports on its domain if it has one."""
    if not (domain and (name := domain["output"])):
        return contract
    return contract | {"outputs": contract["outputs"] | {name: {"tensor": f"{name}:0", "dtype": "int32", "shape": [1]}}}


def within_domain(run: Runner, variant: Mapping[str, Any]) -> Runner:
    """Decline each call that is outside the variant's domain, before it runs if the inputs alone tell."""
    if not (domain := variant.get("domain")) or not (domain["inputs"] or domain["output"]):
        return run

    def declining(feed: Arrays) -> Arrays:
        for name, limits in domain["inputs"].items():
            if fault := _beyond(feed[name], limits):
                raise OutsideDomain(f'The {variant["target"]} variant declines input "{name}", which {fault}.')
        results = run(feed)
        if domain["output"] and (number := results.pop(domain["output"])[0]):
            condition = domain["conditions"][number - 1]
            raise OutsideDomain(f"The {variant['target']} variant declines this input. It needs that {condition}.")
        return results

    return declining


def _beyond(value: Any, limits: dict[str, Any]) -> str | None:
    if not value.size:
        return None if limits["takes_empty"] else "is empty"
    if (limits["lowest"], limits["highest"], limits["takes_nan"]) == (None, None, True):
        return None
    low, high = float(value.min()), float(value.max())
    if math.isnan(low):
        return _beyond(value[~np.isnan(value)], limits | {"takes_empty": True}) if limits["takes_nan"] else "holds NaN"
    if limits["lowest"] is not None and low < limits["lowest"]:
        return f"holds {low:.16g}, and it takes nothing below {limits['lowest']:.16g}"
    if limits["highest"] is not None and high > limits["highest"]:
        return f"holds {high:.16g}, and it takes nothing above {limits['highest']:.16g}"
    return None


def declining_errors(run: Runner, target: str) -> Runner:
    """A converted variant ran on every probe, so if its runtime fails on some input, that is outside its domain."""

    def declining(feed: Arrays) -> Arrays:
        try:
            return run(feed)
        except (OutsideDomain, MemoryError):
            raise
        except Exception as error:  # each runtime has exceptions of its own
            reason = " ".join(str(error).split())
            raise OutsideDomain(
                f"The {target} variant declines this input, on which its runtime fails: {reason}"
            ) from error

    return run if target == "graphdef" else declining


def first_that_answers(openers: Sequence[Callable[[], Runner]]) -> Runner:
    """Call the first variant, and each later one if those before it decline. It is opened when first needed."""
    runners, lock = [openers[0]()], threading.Lock()

    def run(feed: Arrays) -> Arrays:
        for number in range(len(openers) - 1):
            with suppress(OutsideDomain):
                return runners[number](feed)
            with lock:
                if len(runners) == number + 1:
                    runners.append(openers[number + 1]())
        return runners[-1](feed)

    return run if openers[1:] else runners[0]


class FrozenModel:
    def __init__(self, folder: Path, variant: str) -> None:
        self.contract = json.loads((folder / "signature.json").read_bytes())
        manifest = json.loads((folder / "manifest.json").read_bytes())
        variants = manifest["variants"]
        names = list(dict.fromkeys([manifest["fastest"], "graphdef"])) if variant == "fastest" else [variant]
        servable = [name for name in variants if variants[name]["target"] in RUNTIMES]
        if names[0] not in servable:
            raise ValueError(f"This model can serve the variants {servable}, not {variant!r}.")
        if names[1:] and not importlib.util.find_spec("tensorflow"):
            del names[1:]
        self.run = first_that_answers([partial(self._open, folder, variants[name]) for name in names])

    def _open(self, folder: Path, variant: Mapping[str, Any]) -> Runner:
        in_file = with_domain_output(self.contract, variant.get("domain"))
        run = RUNTIMES[variant["target"]](folder / variant["file"], in_file)
        return declining_errors(within_domain(run, variant), variant["target"])

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Arrays:
        """Take named arrays, a DataFrame, or a lone input's array; return the named outputs."""
        inputs = self.contract["inputs"]
        named = isinstance(data, Mapping) or set(inputs) <= set(getattr(data, "columns", ()))
        if not named and len(inputs) == 1:
            data = dict.fromkeys(inputs, data)
        elif not named or not set(inputs) <= set(data):
            raise ValueError(f"This model takes the named inputs {list(inputs)}.")
        feed = {name: np.asarray(data[name], dtype=_numpy_type(spec["dtype"])) for name, spec in inputs.items()}
        return {name: np.asarray(value) for name, value in self.run(feed).items()}


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> FrozenModel:
    """`mlflow models serve` passes no settings, so the environment can name the variant too."""
    variant = os.environ.get("COLDCHAIN_VARIANT") or (model_config or {}).get("variant", "graphdef")
    return FrozenModel(Path(path), variant)
