"""A skeleton reads and writes what protobuf itself would."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError

from coldchain.compiler.graph.graphdef import from_graph_def, from_skeleton, to_graph_def, to_skeleton
from coldchain.compiler.graph.skeleton import Skeleton
from coldchain.compiler.graph.weights import mapped, on_disk, store
from tests.models import normal

GraphDef = tf.compat.v1.GraphDef
pytestmark = pytest.mark.usefixtures("weights_apart")


@pytest.fixture(scope="module")
def graph():
    def model(x):
        x = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h @ normal(64, 64)), (0, x))[1]
        kinds = ("float16", "float64", "int8", "int64")
        sizes = (100, 4096, 4097, 16384, 300_000)  # their lengths take two to four bytes to write
        return (
            x,
            [tf.constant(normal(size).astype(kind)) for size in sizes for kind in kinds],
            tf.constant(["é"] * 5000),
        )

    graph = from_graph_def(tf.function(model).get_concrete_function(tf.TensorSpec([1, 64])).graph.as_graph_def())
    graph.main.add_constant("not in order", normal(70, 90).T)
    return graph


def test_the_file_is_protobufs_own_byte_for_byte(graph):
    expected, skeleton = to_graph_def(graph).SerializeToString(deterministic=True), to_skeleton(graph)
    skeleton.write(file := Path("model.pb"))
    assert file.read_bytes() == expected and skeleton.size_bytes() == len(expected) > 100 * skeleton.message.ByteSize()

    again = Skeleton.read(file, GraphDef)
    assert again.contents.keys() == skeleton.contents.keys()
    assert to_graph_def(from_skeleton(again)) == to_graph_def(graph)
    again.write(file)  # over the file that it is mapped from
    assert file.read_bytes() == expected


def test_a_damaged_file_is_read_as_protobuf_reads_it_or_not_at_all(graph):
    whole, random, refused = to_graph_def(graph).SerializeToString(), np.random.default_rng(0), 0
    for number in range(60):
        content = bytearray(whole[: random.integers(1, len(whole))] if number % 2 else whole)
        content[random.integers(min(len(content), 600))] = random.integers(256)
        (file := Path(f"{number}.pb")).write_bytes(content)
        try:
            Skeleton.read(file, GraphDef).write(file)
        except DecodeError:
            refused += 1
        else:
            assert GraphDef.FromString(file.read_bytes()) == GraphDef.FromString(bytes(content))
    assert 30 <= refused < 60


def test_only_what_is_not_on_disk_yet_is_written_for_a_converter():
    (first,) = mapped(store({"first": normal(100, 50)}, Path("first.bin"))).values()
    weights = {"whole": first, "rows": first[10:], "turned": first.T, "new": normal(7)}
    places = on_disk(weights, Path("second.bin"))
    assert [place.file.name for place in places.values()] == ["first.bin"] * 2 + ["second.bin"] * 2
    np.testing.assert_equal(mapped(places), weights)
