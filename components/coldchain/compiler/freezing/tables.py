"""Replace each lookup table by constants and stateless ops.

The keys are sorted by hash bucket. A lookup hashes its key, reads the few candidates from its bucket's start onward,
and compares them with the key itself. So it is exact, and its cost does not grow with the size of the table.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from coldchain.compiler.freezing.resources import Resources, Use
from coldchain.compiler.graph.calls import splice
from coldchain.compiler.graph.flow import Place
from coldchain.compiler.graph.fragments import trace_fragment
from coldchain.runtimes.arrays import Array
from coldchain_registry.errors import Refused

_BUCKET_COUNTS_TRIED = 16


def freeze_tables(resources: Resources) -> None:
    roots = [root for root in resources.roots if resources.is_table(root)]
    for root in roots:
        for use in resources.uses[root]:
            body, node = resources.flow.bodies[use.scope], use.node
            if len(resources.held[Place(use.scope, node.inputs[0])]) > 1:
                raise Refused(f"{node.name} chooses between lookup tables as it runs.\n  Fix the choice with --pin.")
            if node.op.startswith("LookupTableSize"):
                node.after.append(body.anchor(node.inputs[0]))
                node.become_constant(np.asarray(resources.source.on_handles([(root, _size)])[0], np.int64))
            elif node.op.startswith(("LookupTableFind", "LookupTableExport")):
                _replace(resources, root, use)
            else:
                raise Refused(
                    f"{node.name} ({node.op}) uses the table {resources.source.resources[root]} as no constant can."
                )
    resources.retype(dict.fromkeys(roots, tf.int32))
    for root in roots:  # loops may still pass something along in the handle's place
        resources.graph.main.nodes[root].become_constant(np.array(0, np.int32))
    resources.graph.prune()


def _replace(resources: Resources, root: str, use: Use) -> None:
    node, body = use.node, resources.flow.bodies[use.scope]
    finds = "Find" in node.op
    key_type, value_type = (
        (node.attr("Tin"), node.attr("Tout")) if finds else (node.attr("Tkeys"), node.attr("Tvalues"))
    )
    keys, values = _contents(resources, root, key_type, value_type)
    if finds:
        specs = [tf.TensorSpec(None, key_type), tf.TensorSpec(None, value_type)]
        fragment = trace_fragment(lambda query, default: [_find(keys, values, query, default)], specs)
    else:
        fragment = trace_fragment(lambda: [tf.constant(keys, key_type), tf.constant(values, value_type)], [])
    arguments = node.inputs[1:]
    node.inputs = arguments or node.inputs
    body.redirect(splice(body, node, fragment, arguments))


def _size(handle: Any) -> Any:
    return (tf.raw_ops.LookupTableSizeV2 if handle.dtype == tf.resource else tf.raw_ops.LookupTableSize)(
        table_handle=handle
    )


def _contents(resources: Resources, root: str, key_type: Any, value_type: Any) -> tuple[Array, Array]:
    """A table's keys, sorted, and their values."""

    def export(handle: Any) -> Any:
        op = tf.raw_ops.LookupTableExportV2 if handle.dtype == tf.resource else tf.raw_ops.LookupTableExport
        return tuple(op(table_handle=handle, Tkeys=key_type, Tvalues=value_type))

    name = resources.source.resources[root]
    try:
        (keys, values), size = resources.source.on_handles([(root, export), (root, _size)])
    except tf.errors.OpError as error:
        raise Refused(
            f"its lookup table {name} is never filled.\n  Save the model with its table initializer."
        ) from error
    if keys.ndim > 1:
        if keys.shape[1] != 1:
            raise Refused(f"its lookup table {name} has vectors for keys, which Coldchain cannot freeze.")
        keys, values = _occupied(resources, root, keys[:, 0], values, key_type)
    if len(keys) != size:
        raise Refused(f"its lookup table {name} gives {len(keys)} of its {size} entries when read.")
    order = np.argsort(keys, kind="stable")
    return keys[order], values[order]


def _occupied(resources: Resources, root: str, keys: Array, values: Array, key_type: Any) -> tuple[Array, Array]:
    """The used buckets of a dense table. It exports them all, and rejects lookups of its empty and deleted keys."""

    def find(part: Array) -> list[tuple[Array, Array]]:
        def op(handle: Any) -> Any:
            default = tf.constant(values[0] if values.shape[1] > 1 else values[0, 0])
            return tf.raw_ops.LookupTableFindV2(
                table_handle=handle, keys=tf.constant(part, key_type), default_value=default
            )

        try:
            return [(part, resources.source.on_handles([(root, op)])[0])]
        except tf.errors.InvalidArgumentError:
            return [] if len(part) == 1 else find(part[: len(part) // 2]) + find(part[len(part) // 2 :])

    found = find(np.unique(keys))
    if not found:
        return keys[:0], values[:0, 0] if values.shape[1] == 1 else values[:0]
    return np.concatenate([part for part, _ in found]), np.concatenate([result for _, result in found])


def _bucket(keys: Any, count: int) -> Any:
    if keys.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(keys, count)
    return tf.math.floormod(keys, tf.constant(count, keys.dtype))


def _find(keys: Array, values: Array, query: Any, default: Any) -> Any:
    value_shape = tf.constant(values.shape[1:], tf.int32)
    result_shape = tf.concat([tf.shape(query), value_shape], 0) if values.ndim > 1 else tf.shape(query)
    if not len(keys):
        return tf.broadcast_to(default, result_shape)
    with tf.init_scope():
        # Keys with a common stride crowd into few buckets under some counts, so take the count that spreads them best.
        counts = range(len(keys) | 1, (len(keys) | 1) + 2 * _BUCKET_COUNTS_TRIED, 2)
        stored = tf.constant(keys, query.dtype)
        count = min(counts, key=lambda count: np.bincount(_bucket(stored, count).numpy()).max())
        buckets = _bucket(stored, count).numpy()
    order = np.argsort(buckets, kind="stable")
    width = int(np.bincount(buckets).max())
    starts = np.minimum(np.searchsorted(buckets[order], np.arange(count)), len(keys) - width).astype(np.int32)

    flat = tf.reshape(query, [-1, 1])
    candidates = tf.gather(starts, tf.cast(_bucket(flat, count), tf.int32)) + np.arange(width, dtype=np.int32)
    matches = tf.equal(tf.gather(tf.constant(keys[order], query.dtype, name="keys"), candidates), flat)
    position = tf.reduce_max(tf.cast(matches, tf.int32) * (candidates + 1), axis=1)  # zero if the key is absent
    found = tf.gather(tf.constant(values[order], default.dtype, name="values"), tf.maximum(position - 1, 0))
    present = tf.reshape(
        position > 0, tf.concat([tf.shape(query), [1] * (values.ndim - 1)], 0) if values.ndim > 1 else result_shape
    )
    return tf.raw_ops.SelectV2(condition=present, t=tf.reshape(found, result_shape), e=default)
