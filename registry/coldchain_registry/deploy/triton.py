"""Triton's `config.pbtxt` for the onnx variant, and the warm-up files that it names."""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator, Sequence

from coldchain_registry.bundle import Contract, TensorSpec, Variant
from coldchain_registry.deploy.warmup import Array, Request, little_endian

CONFIG_FILE = "config.pbtxt"
HEADER = "# Written by Coldchain from the model's contract. The next deployment replaces it."
_DATA_TYPES = {
    "float16": "FP16", "float32": "FP32", "float64": "FP64", "bool": "BOOL", "string": "STRING",
    "bfloat16": "FP32",  # which is what the ONNX file has in its place
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip


def obstacles(contract: Contract, variant: Variant) -> Iterator[str]:
    """What a model configuration cannot describe."""
    if not contract.inputs:
        yield "it has no input, and Triton needs one"
    for side, name, spec in _tensors(contract, variant):
        if spec.dtype not in _DATA_TYPES or spec.shape is None or 0 in spec.shape:
            yield f'Triton cannot describe {side} "{name}", which is {spec.describe()}'


def shared_files(name: str, contract: Contract, variant: Variant, requests: Sequence[Request]) -> dict[str, bytes]:
    """The configuration comes last, after the files that it names."""
    # Triton batches only with max_batch_size, which would promise that rows are independent, and limit their number.
    lines = [HEADER, f"name: {_quoted(name)}", 'platform: "onnxruntime_onnx"', "max_batch_size: 0"]
    lines.append("version_policy { latest { num_versions: 1 } }")
    for side, key, spec in _tensors(contract, variant):
        lines.append(f"{side} {{ name: {_quoted(key)} {_described(spec.dtype, spec.shape or ())} }}")
    files = {}
    for number, request in enumerate(requests, 1):
        lines += ["model_warmup {", f'  name: "probe-{number}"', "  batch_size: 1"]
        for key, tensor in request.items():
            content = _raw(tensor)
            file = hashlib.sha256(content).hexdigest()[:16]  # so that no file of another version is overwritten
            files[f"warmup/{file}"] = content
            value = f'{_described(contract.inputs[key].dtype, tensor.shape)} input_data_file: "{file}"'
            lines.append(f"  inputs {{ key: {_quoted(key)} value {{ {value} }} }}")
        lines.append("}")
    return files | {CONFIG_FILE: "\n".join([*lines, ""]).encode()}


def is_warmup_file(name: str) -> bool:
    return re.fullmatch(r"warmup/[0-9a-f]{16}", name) is not None


def _tensors(contract: Contract, variant: Variant) -> Iterator[tuple[str, str, TensorSpec]]:
    for name, spec in contract.inputs.items():
        yield "input", name, spec.model_copy(update={"shape": variant.input_shapes.get(name, spec.shape)})
    for name, spec in contract.outputs.items():
        yield "output", name, spec.model_copy(update={"shape": variant.output_shapes.get(name, spec.shape)})
    if variant.domain and (added := variant.domain.output):
        yield "output", added, TensorSpec(tensor=added, dtype="int32", shape=(1,))


def _described(dtype: str, shape: Iterable[int | None]) -> str:
    """Triton has no scalars. Its ONNX back end takes and gives one as a vector of one element."""
    return f"data_type: TYPE_{_DATA_TYPES[dtype]} dims: {[-1 if size is None else size for size in shape] or [1]}"


def _raw(tensor: Array) -> bytes:
    if tensor.dtype == object:
        return b"".join(struct.pack("<I", len(text)) + text for text in tensor.flat)
    return little_endian(tensor)


def _quoted(text: str) -> str:
    """A string in protobuf's text format."""
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'
