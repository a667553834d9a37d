"""TensorFlow Serving's warm-up file: `PredictionLog` messages in a TFRecord file, written without TensorFlow."""

import struct
from collections.abc import Iterable
from functools import cache

from coldchain_registry.bundle import Contract
from coldchain_registry.deploy.warmup import Array, Request, little_endian

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
SIGNATURE = "serving_default"
_DATA_TYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "string": 7, "complex64": 8, "int64": 9,
    "bool": 10, "bfloat16": 14, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip


def warmup_file(name: str, contract: Contract, requests: Iterable[Request]) -> bytes:
    """Empty if there is no request, or an input has a type that requests cannot hold."""
    types = {key: spec.dtype for key, spec in contract.inputs.items()}
    if not _DATA_TYPES.keys() >= set(types.values()):
        return b""
    return b"".join(_record(_prediction_log(name, request, types)) for request in requests)


def _prediction_log(name: str, request: Request, types: dict[str, str]) -> bytes:
    model_spec = _field(1, name.encode()) + _field(3, SIGNATURE.encode())
    inputs = (_field(1, key.encode()) + _field(2, _tensor_proto(request[key], types[key])) for key in request)
    predict_request = _field(1, model_spec) + b"".join(_field(2, entry) for entry in inputs)
    predict_log = _field(1, predict_request)
    return _field(6, predict_log)


def _tensor_proto(tensor: Array, dtype: str) -> bytes:
    shape = b"".join(_field(2, _field(1, size)) for size in tensor.shape)
    head = _field(1, _DATA_TYPES[dtype]) + _field(2, shape)
    if dtype == "string":
        return head + b"".join(_field(8, text) for text in tensor.flat)
    if dtype == "bfloat16":  # the upper half of a float32
        tensor = (tensor.view("uint32") >> 16).astype("uint16")
    return head + _field(4, little_endian(tensor))


def _field(number: int, value: int | bytes) -> bytes:
    """One field in protobuf's wire format."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _record(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return length + _masked_crc(length) + content + _masked_crc(content)


def _masked_crc(content: bytes) -> bytes:
    """TFRecord's checksum. It is built on CRC-32C, which the standard library lacks."""
    crc, table = 0xFFFFFFFF, _crc_table()
    for byte in content:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ (0x82F63B78 if value & 1 else 0) for value in table]
    return table
