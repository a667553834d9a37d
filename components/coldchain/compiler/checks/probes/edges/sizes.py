"""Sizes at which arithmetic on indices goes wrong: none, one, two, a slice's bounds, and those that a resize rounds."""

from collections.abc import Iterator, Mapping

import numpy as np

from coldchain.compiler.checks.probes.edges.values import LOOPS
from coldchain.compiler.graph.model import Body, Graph
from coldchain.compiler.graph.node import Node
from coldchain.runtimes.arrays import Arrays
from coldchain_registry.bundle import TensorSpec

_INDEXING = ("StridedSlice", "Slice", "Resize", "Reverse", "Roll", "MirrorPad", "Range", "Cumsum", *LOOPS)
# TensorFlow's own kernels for these are not all safe on an empty tensor, and a crash would end the export.
_NEVER_EMPTY = ("Conv", "Pool", "Resize", "Suppression", "FusedBatchNorm", "FFT", "BlockLSTM", "Image", "Decode")
_LARGEST_BOUND = 64
_LONGEST_SIDE = 1280
_MOST_OF_A_KIND = 3
_MOST_VALUES = 1 << 22


def resized(feed: Arrays, specs: Mapping[str, TensorSpec], sizes: Mapping[int, int]) -> Arrays:
    """`feed`, cut or repeated to the size given for each axis, in the inputs whose size is dynamic there."""
    feed = dict(feed)
    for name, spec in specs.items():
        for axis, size in sizes.items():
            if (spec.shape or ())[axis : axis + 1] == (None,) and feed[name].shape[axis]:
                feed[name] = feed[name].take(np.arange(size) % feed[name].shape[axis], axis)
    return feed


def sized_feeds(graph: Graph, specs: Mapping[str, TensorSpec], base: Arrays) -> Iterator[Arrays]:
    indexing = [(body, node) for body in graph.bodies() for node in body if _indexes(body, node)]
    if not indexing:
        return
    free = {axis for spec in specs.values() for axis, size in enumerate(spec.shape or ()) if size is None}
    # The last axis of an image counts channels.
    lengths = sorted(axis for axis in free - {0} if axis < 3) or [0]
    bounds = sorted({size for pair in indexing for size in _slice_bounds(*pair)} - {0, 1, 2})
    rounded = sorted({size for pair in indexing for size in _rounded_by_resize(*pair)})
    # Synthetic probes have small batches already.
    choices = [dict.fromkeys(lengths, size) for size in (1, 2, *bounds[:_MOST_OF_A_KIND]) if lengths != [0]]
    for size in _a_few(rounded):
        choices += [{0: 1, axis: size} for axis in lengths if axis] if free - {0} else []
    if not any(part in op for op in graph.op_counts() for part in _NEVER_EMPTY):
        choices += [{axis: 0} for axis in {0, lengths[0]}]
    for sizes in choices:
        feed = resized(base, specs, sizes)
        if sum(value.size for value in feed.values()) <= _MOST_VALUES:
            yield feed


def _indexes(body: Body, node: Node) -> bool:
    return node.op.startswith(_INDEXING) and body.nodes[node.inputs[0].node].op != "Shape"


def _slice_bounds(body: Body, node: Node) -> Iterator[int]:
    for value in map(body.constant, node.inputs[1:3] if node.op == "StridedSlice" else ()):
        for bound in () if value is None else map(abs, value.ravel().tolist()):
            yield from (bound - 1, bound) if 1 < bound <= _LARGEST_BOUND else ()


def _rounded_by_resize(body: Body, node: Node) -> Iterator[int]:
    """The sizes at which multiplying by the scale picks other pixels than dividing by its inverse, in float32."""
    wanted = body.constant(node.inputs[1]) if node.op == "ResizeNearestNeighbor" else None
    for target in set(() if wanted is None else wanted.tolist()):
        sizes = np.arange(1, _LONGEST_SIDE + 1, dtype=np.float32)[:, None]
        centres = np.arange(target, dtype=np.float32) + np.float32(node.attr("half_pixel_centers") / 2)
        differs = np.floor(centres * (sizes / np.float32(target))) != np.floor(centres / (np.float32(target) / sizes))
        yield from (np.flatnonzero(differs.any(1)) + 1).tolist()


def _a_few(sizes: list[int]) -> list[int]:
    return sizes[:: -(-len(sizes) // _MOST_OF_A_KIND)] if sizes else []
