"""Saying how much memory an export takes, and refusing one that cannot fit."""

from pathlib import Path

import h5py
import pytest
import tensorflow as tf

import coldchain
from coldchain.compiler import memory
from coldchain_registry.errors import OutOfResources
from tests.models import tiny_keras
from tests.saving import tf1_session, v1


@pytest.fixture
def container(monkeypatch):
    """Puts this process in control groups whose files are the test's."""

    def enter(membership, limits):
        Path("cgroup").write_text(membership)
        for name, limit in limits.items():
            Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
            Path("groups", name).write_text(f"{limit}\n")
        monkeypatch.setattr(memory, "OWN_CGROUPS", Path("cgroup"))
        monkeypatch.setattr(memory, "CGROUPS", Path("groups"))

    return enter


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 900}),
        ("0::/pods/a:b\n", {"pods/a:b/memory.max": "max", "pods/memory.max": 900, "other/memory.max": 1}),
        ("4:memory:/docker/a\n1:cpu:/\n", {"memory/memory.limit_in_bytes": 900}),
        ("4:memory:/a\n", {"memory/a/memory.limit_in_bytes": 900, "memory/memory.limit_in_bytes": 2**63 - 4096}),
    ],
)
def test_the_lowest_limit_of_any_enclosing_group_counts(container, membership, limits):
    container(membership, limits)
    assert memory.memory_limit() == (900, "this container")


def huge_checkpoint():
    with tf1_session():
        table = v1.get_variable("table", [3 << 20, 256])
        tf.identity(tf.gather(table, v1.placeholder(tf.int32, [None])), name="y")
        v1.train.export_meta_graph("big.meta", saver_def=v1.train.Saver().saver_def)
    Path("big.index").write_text("never read")
    Path("big.data-00000-of-00001").write_text("never read")
    return "big"


def huge_keras_file():
    tiny_keras().save("big.h5")
    with h5py.File("big.h5", "a") as file:
        file.create_dataset("model_weights/table", (3 << 20, 256), "float32", chunks=True)
        file.create_dataset("optimizer_weights/table", (3 << 20, 256), "float32", chunks=True)
    return "big.h5"


@pytest.mark.parametrize("source", [huge_checkpoint, huge_keras_file])
def test_what_cannot_fit_is_refused_from_the_shapes_alone(container, source):
    container("0::/\n", {"memory.max": 2 * 10**9})
    words = r"3\.2 GB of weights, so exporting it takes about 9\.1 GB of memory, and this container has 2\.0 GB"
    with pytest.raises(OutOfResources, match=words):
        coldchain.freeze(path := source(), "bundle")
    found = coldchain.inspect(path)
    assert round(found.memory_bytes / 1e9, 1) == 9.1 and "this container has 2.0 GB" in found.obstacles[0]


def test_what_may_fit_is_tried_with_a_warning(container, caplog, cli):
    container("0::/\n", {"memory.max": 9 * 10**8})
    tiny_keras().save("model.keras")
    assert coldchain.freeze("model.keras", "bundle").checks.verdict == "pass"
    assert "this container has 0.9 GB. It may be killed." in caplog.text
    assert "about 1.3 GB to export" in cli("inspect", "model.keras", "--target", "onnx")[1]
