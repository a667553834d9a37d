"""One op in a graph. Constants hold NumPy arrays, so rewriting a graph never copies its weights."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from coldchain.runtimes.arrays import Array

Shape = tuple[int | None, ...] | None
AttrValue = tf.compat.v1.AttrValue


def op_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


class Tensor(NamedTuple):
    """Output number `port` of the node named `node`."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> "Tensor":
        node, _, port = text.rpartition(":")
        return cls(node, int(port)) if node and port.isdecimal() else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(slots=True)
class Node:
    name: str
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    """Control inputs: nodes that must run first."""
    attrs: dict[str, Any] = field(default_factory=dict)
    """`AttrValue` messages. Copies of a graph share them, so use `set` and never edit one."""
    value: Array | None = None
    """A Const's value. Shared in the same way, so never write into it."""

    @property
    def output(self) -> Tensor:
        return Tensor(self.name)

    def copy(self) -> "Node":
        return Node(self.name, self.op, list(self.inputs), list(self.after), dict(self.attrs), self.value)

    def attr(self, name: str) -> Any:
        """An attribute or its default, as a Python value: str, DType, shape tuple, function name or a list of them."""
        if name in self.attrs:
            return _decode(self.attrs[name])
        definition = op_def(self.op)
        default = (
            next((item.default_value for item in definition.attr if item.name == name), None) if definition else None
        )
        return None if default is None or default.WhichOneof("value") is None else _decode(default)

    def set(self, **attrs: Any) -> "Node":
        """Set attributes from Python values. A shape is a `tf.TensorShape`; a function is `function_attr(name)`."""
        self.attrs.update({name: _encode(value) for name, value in attrs.items()})
        return self

    def become(self, op: str, inputs: list[Tensor], **attrs: Any) -> "Node":
        """Turn into another op, keeping the name and the control inputs."""
        self.op, self.inputs, self.attrs, self.value = op, inputs, {}, None
        return self.set(**attrs)

    def become_constant(self, value: Array) -> "Node":
        self.become("Const", [], dtype=tf.as_dtype(value.dtype)).value = value
        return self

    def outputs(self) -> list[tuple[str, Any]]:
        """For each output, the name that the op's definition gives it, and its dtype."""
        found = []
        for argument in op_def(self.op).output_arg:
            if argument.type_list_attr:
                dtypes = self.attr(argument.type_list_attr)
            else:
                dtype = self.attr(argument.type_attr) if argument.type_attr else tf.as_dtype(argument.type)
                dtypes = [dtype] * (self.attr(argument.number_attr) if argument.number_attr else 1)
            found += [(argument.name, dtype.base_dtype) for dtype in dtypes]
        return found

    def functions(self) -> list[str]:
        """The names of the functions that this node calls."""
        calling = [item for item in self.attrs.items() if item[1].WhichOneof("value") in ("func", "list")]
        return [
            function.name
            for _, value in sorted(calling)
            for function in ([value.func] if value.HasField("func") else value.list.func)
        ]

    def rename_functions(self, names: dict[str, str]) -> None:
        for key, value in list(self.attrs.items()):
            if value.HasField("func"):
                self.attrs[key] = function_attr(names.get(value.func.name, value.func.name))
            elif value.list.func:
                self.set(**{key: [function_attr(names.get(item.name, item.name)) for item in value.list.func]})


@cache
def op_def(op: str) -> Any:
    """The registered definition of an op, or None if this TensorFlow does not know it."""
    try:
        return tf.Graph().op_def_for_type(op)
    except (RuntimeError, tf.errors.NotFoundError):
        return None


def function_attr(name: str) -> Any:
    return AttrValue(func=tf.compat.v1.NameAttrList(name=name))


def decode_shape(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


_DECODERS: dict[str, Any] = {
    "s": lambda raw: raw.decode(errors="surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": tf.as_dtype,
    "shape": decode_shape,
    "tensor": tf.make_ndarray,
    "func": lambda function: function.name,
}


def _decode(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(value, kind))
    return [decode(item) for kind, decode in _DECODERS.items() for item in getattr(value.list, kind)]


def _encode(value: Any) -> Any:
    match value:
        case AttrValue():
            return value
        case bool() | np.bool_():
            return AttrValue(b=bool(value))
        case int() | np.integer():
            return AttrValue(i=int(value))
        case float() | np.floating():
            return AttrValue(f=float(value))
        case str():
            return AttrValue(s=value.encode(errors="surrogateescape"))
        case tf.DType():
            return AttrValue(type=value.as_datatype_enum)
        case tf.TensorShape():
            return AttrValue(shape=value.as_proto())
    items = AttrValue.ListValue()
    for item in map(_encode, value):
        kind = item.WhichOneof("value")
        getattr(items, kind).append(getattr(item, kind))
    return AttrValue(list=items)
