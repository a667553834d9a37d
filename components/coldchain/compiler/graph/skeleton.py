"""Protobuf files that are read and written without a copy of the weights in them.

A skeleton is a message in which a short marker stands for the bytes of each large tensor. Writing splices the bytes in
on their way to the file, which is then just what protobuf would have written. Reading maps them from the file.
"""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from coldchain.compiler.graph import weights
from coldchain.runtimes.arrays import Array

_MARKER = uuid.uuid4().bytes  # no file holds this by chance or by design
_TENSOR_BYTES = ("tensorflow.TensorProto.tensor_content", "onnx.TensorProto.raw_data")
_VARINT, _LENGTH_DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
_NODE_OP_FIELD = 2

Piece = bytes | memoryview | Array


@dataclass
class Skeleton:
    message: Any
    contents: dict[bytes, Array] = field(default_factory=dict)
    """What each marker stands for: an array or, if it was read from a file, its bytes."""

    @classmethod
    def read(cls, file: Path, kind: Any) -> "Skeleton":
        """Read a message of the class `kind`. Raises `DecodeError` if the file is not one."""
        if file.stat().st_size <= weights.MOST_INLINE_BYTES:
            return cls(kind.FromString(file.read_bytes()))
        skeleton = cls(kind())
        skeleton.message.ParseFromString(skeleton._stripped(np.memmap(file, mode="r"), kind.DESCRIPTOR))
        return skeleton

    def part(self, message: Any) -> "Skeleton":
        """The skeleton of a message within this one, or of one made from its parts."""
        return Skeleton(message, self.contents)

    def mark(self, value: Array) -> bytes:
        """The marker to put where the bytes of `value` belong."""
        marker = _MARKER + len(self.contents).to_bytes(8)
        self.contents[marker] = value
        return marker

    def size_bytes(self) -> int:
        """The size of the file that `write` would write."""
        return sum(map(_size, self._pieces()))

    def write(self, file: Path) -> None:
        file.unlink(missing_ok=True)  # rather than cut short under whoever has it mapped
        with file.open("wb") as stream:
            for piece in self._pieces():
                stream.write(weights.raw(piece) if isinstance(piece, np.ndarray) else piece)

    def _pieces(self) -> list[Piece]:
        serialized = self.message.SerializeToString(deterministic=True)
        return self._spliced(serialized) if self.contents else [serialized]

    def _spliced(self, serialized: bytes) -> list[Piece]:
        if serialized in self.contents:
            return [self.contents[serialized]]
        pieces, done = list[Piece](), 0
        for number, start, body, end in _fields(memoryview(serialized)):
            if serialized.find(_MARKER, body, end) >= 0:
                inner = self._spliced(serialized[body:end])
                pieces += [serialized[done:start], _header(number, sum(map(_size, inner))), *inner]
                done = end
        return [*pieces, serialized[done:]]

    def _stripped(self, serialized: Array, descriptor: Any) -> bytes:
        view = serialized.data
        fields = list(_fields(view))
        ops = [view[body:end] for number, _, body, end in fields if number == _NODE_OP_FIELD]
        if descriptor.full_name == "tensorflow.NodeDef" and ops != [b"Const"]:
            return bytes(view)
        pieces, done = list[bytes | memoryview](), 0
        for number, start, body, end in fields:
            known = descriptor.fields_by_number.get(number) if end - body >= weights.SMALLEST_WEIGHT_BYTES else None
            if known and (known.message_type or known.full_name in _TENSOR_BYTES):
                content = serialized[body:end]
                inner = self._stripped(content, known.message_type) if known.message_type else self.mark(content)
                pieces += [view[done:start], _header(number, len(inner)), inner]
                done = end
        return b"".join([*pieces, view[done:]])


def _size(piece: Piece) -> int:
    return piece.nbytes if isinstance(piece, np.ndarray) else len(piece)


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """For each field that has a length: its number, where it starts, and where its content starts and ends."""
    end = 0
    while (start := end) < len(message):
        tag, end = _read_varint(message, start)
        number, kind = divmod(tag, 8)
        if kind == _VARINT:
            end = _read_varint(message, end)[1]
        elif kind in _FIXED_WIDTHS:
            end += _FIXED_WIDTHS[kind]
        else:
            length, body = _read_varint(message, end)
            if kind != _LENGTH_DELIMITED or (end := body + length) > len(message):
                raise DecodeError(f"field {number} cannot be read")
            yield number, start, body, end


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError("a number does not end")


def _header(number: int, length: int) -> bytes:
    header = bytearray()
    for value in (number * 8 + _LENGTH_DELIMITED, length):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)
