"""A bare GraphDef, `.pb` or `.pbtxt`, or a bundle that Coldchain made earlier."""

from pathlib import Path

import tensorflow as tf

from coldchain.compiler.graph.graphdef import MODEL_FILE
from coldchain.compiler.sources.base import Outline, Request, Source
from coldchain.compiler.sources.in_session import session_source
from coldchain.compiler.sources.protos import is_text, read_proto
from coldchain.compiler.sources.session_start import Saved
from coldchain_registry.bundle import Contract
from coldchain_registry.errors import Refused


def recognises(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return (path / MODEL_FILE).is_file() and (path / Contract.file_name).is_file()
    return b"node" in head if is_text(head) else head[:1] in (b"\x0a", b"\x12", b"\x22")  # node, library or versions


def outline(request: Request) -> Outline:
    saved = _read(request)
    return Outline(saved.format, graph_def=saved.graph_def)


def load(request: Request) -> Source:
    return session_source(_read(request), request.recipe)


def _read(request: Request) -> Saved:
    is_bundle = request.path.is_dir()
    file = request.path / MODEL_FILE if is_bundle else request.path
    graph_def = read_proto(file, tf.compat.v1.GraphDef)
    if not (nodes := graph_def.message.node) or not all(node.name and node.op for node in nodes):
        raise Refused(f"{file.name} is not a TensorFlow graph.")
    contract = Contract.read(request.path) if is_bundle else None
    return Saved("Coldchain bundle" if is_bundle else "GraphDef", graph_def, file.parent, contract)
