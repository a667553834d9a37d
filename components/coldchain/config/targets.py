"""The table of targets: the formats that a model can be exported to. docs/architecture.md says how to add one."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from coldchain_registry.errors import UsageError, suggestion

PRECISIONS = (
    "float32", "float16", "bfloat16", "int8-weights", "int8-weights-bfloat16", "int8-dynamic", "int8", "int8-bfloat16",
)  # fmt: skip


@dataclass(frozen=True)
class Target:
    file: str
    """The model's file, in the variant's folder."""
    writer: str
    """The module that has `write`, and `quantize` if there are `precisions`."""
    runtime: str
    """The function, as MODULE:NAME, that loads the file."""
    runtime_packages: tuple[str, ...] = ()
    """The names that the runtime's Python package goes by, of which one must be installed."""
    writer_packages: tuple[str, ...] = ()
    quantizer_packages: tuple[str, ...] = ()
    """What its 8-bit precisions need besides."""
    precisions: tuple[str, ...] = ()
    """Those below float32."""
    compiles_for_shapes: bool = False
    """Whether its runtime takes the option `shapes`, and may be faster for it."""
    takes_any_rank: bool = True
    takes_shared_names: bool = True
    """Whether an input and an output may have the same name."""
    runs_in_python: bool = True
    """Only then is it timed, chosen by `load` and served by MLflow."""
    exact_integer_bits: int | None = None
    """What `load` goes by for a bundle that records no domain."""
    in_auto: bool = True
    """Whether `--target auto` tries it."""

    def require_precision(self, precision: str) -> None:
        if precision not in self.precisions:
            raise UsageError(f"This target has no precision {precision!r}.{suggestion(precision, self.precisions)}")

    def find_writer(self) -> Any:
        return pkgutil.resolve_name(self.writer)

    def find_runtime(self) -> Any:
        return pkgutil.resolve_name(self.runtime)


_TENSORFLOW = (
    "tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-intel", "tensorflow-aarch64", "tensorflow-cpu-aws",
    "tensorflow-rocm", "tf-nightly", "tf-nightly-cpu",
)  # fmt: skip

TARGETS = {
    "graphdef": Target(
        file="model.pb",
        writer="coldchain.compiler.targets.graphdef",
        runtime="coldchain.runtimes.graphdef:open_graphdef",
        runtime_packages=_TENSORFLOW,
    ),
    "onnx": Target(
        file="model.onnx",
        writer="coldchain.compiler.targets.onnx.writer",
        runtime="coldchain.runtimes.onnx:open_onnx",
        runtime_packages=("onnxruntime",),
        writer_packages=("tf2onnx", "onnx"),
        takes_shared_names=False,
        precisions=("float16", "int8-weights", "int8-dynamic", "int8"),
        compiles_for_shapes=True,
    ),
    "litert": Target(
        file="model.tflite",
        writer="coldchain.compiler.targets.litert.writer",
        runtime="coldchain.runtimes.litert:open_litert",
        runtime_packages=("ai-edge-litert",),
        precisions=("float16", "int8-dynamic", "int8"),
        takes_any_rank=False,
    ),
    "openvino": Target(
        file="model.xml",
        writer="coldchain.compiler.targets.openvino.writer",
        runtime="coldchain.runtimes.openvino:open_openvino",
        runtime_packages=("openvino",),
        quantizer_packages=("nncf",),
        precisions=PRECISIONS[1:],
        compiles_for_shapes=True,
        takes_any_rank=False,
        takes_shared_names=False,
        exact_integer_bits=24,
    ),
    "tfjs": Target(
        file="model.json",
        writer="coldchain.compiler.targets.tfjs.writer",
        runtime="coldchain.runtimes.tfjs:open_tfjs",
        precisions=("float16",),
        runs_in_python=False,
        exact_integer_bits=31,
    ),
    "savedmodel": Target(
        file="saved_model.pb",
        writer="coldchain.compiler.targets.savedmodel",
        runtime="coldchain.runtimes.savedmodel:open_savedmodel",
        runtime_packages=_TENSORFLOW,
        in_auto=False,  # a second copy of graphdef, and no faster
    ),
}
IN_TENSORFLOW = ("graphdef", "savedmodel")
"""Every bundle has the first of these that can hold its weights."""
