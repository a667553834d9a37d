"""Exports that hold a real ONNX file of a linear model, and cost milliseconds since only the build is stood in for."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

import coldchain
from coldchain.builder.evaluation import measure
from coldchain.config.job import Work
from coldchain_registry.bundle import Checks, Contract, Manifest, TensorSpec, Variant, VariantCheck
from coldchain_registry.bundle.digests import file_digest
from tests.registry.bundles import write_bundle
from tests.registry.shop import build

GOOD, BLIND = [[2], [2], [0]], [[2], [0], [0]]
"""Weights for `churn`. The second does not see x_1, which matters only in the north."""

POLICY = """
[models.m.policy.aliases.production.evaluation]
data = "holdout.csv"
label = "churned"
slices = ["region"]
metrics.accuracy = { min = 0.8, max_drop = 0.05 }
"""


def write_onnx(bundle, weights, last="Sigmoid", batch=None):
    """Add the variant, and serve it."""
    weights = np.array(weights, np.float32)
    shapes = {"x": (batch, len(weights)), "y": (batch, 1 if last == "ArgMax" else weights.shape[1])}
    types = {"x": "float32", "y": "int64" if last == "ArgMax" else "float32"}
    kinds = {"float32": TensorProto.FLOAT, "int64": TensorProto.INT64}
    ends = [[helper.make_tensor_value_info(name, kinds[types[name]], shapes[name])] for name in "xy"]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["z"]),
        helper.make_node(last, ["z"], ["y"], **({"axis": 1} if last == "ArgMax" else {})),
    ]
    graph = helper.make_graph(nodes, "linear", *ends, [numpy_helper.from_array(weights, "w")])
    (file := bundle / "onnx/model.onnx").parent.mkdir()
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), file)
    x, y = ({name: TensorSpec(tensor=f"{name}:0", dtype=types[name], shape=shapes[name])} for name in "xy")
    Contract(inputs=x, outputs=y).write(bundle)
    manifest, checks = Manifest.read(bundle), Checks.read(bundle)
    variants = manifest.variants | {"onnx": Variant(target="onnx", file="onnx/model.onnx", size_bytes=1)}
    manifest.model_copy(update={"variants": variants, "recipe": manifest.recipe | {"serve": "onnx"}}).write(bundle)
    check = VariantCheck(verdict="pass", outputs={}, files={"onnx/model.onnx": file_digest(file)})
    checks.model_copy(update={"variants": checks.variants | {"onnx": check}}).write(bundle)
    return bundle


def run(function, *arguments, **options):
    if function is measure:
        return measure(*arguments)
    build(function, *arguments, **options)
    work = Work(Path(arguments[0]))
    if not (work.bundle / "onnx").exists():
        write_onnx(work.bundle, **json.loads((work.source / "spec.json").read_text())["linear"])
    return None


def folder(name, weights, last="Sigmoid", batch=None):
    """An unsigned bundle, which needs no registry."""
    return write_onnx(write_bundle(Path(name)), weights, last, batch)


class Models:
    def __init__(self, shop):
        self.shop = shop

    def export(self, weights, last="Sigmoid", alias=None):
        return coldchain.export(self.shop.source(alias=alias, linear={"weights": weights, "last": last}))


def churn(rows=1000, file="holdout.csv"):
    """A tenth of the rows are from the north, where x_1 decides. Five are from an island."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3)).round(4)
    region = np.where(np.arange(rows) % 10 == 0, "north", "south").astype(object)
    region[1:6] = "island"
    x[:, 1] *= np.where(region == "north", 4, 0)
    table = pd.DataFrame(x, columns=["x_0", "x_1", "x_2"])
    table["region"], table["churned"] = region, (x[:, 0] + x[:, 1] + random.normal(0, 0.2, rows) > 0).astype(int)
    table.to_csv(file, index=False)
    return table


def linear(table, weights):
    return table[["x_0", "x_1", "x_2"]].to_numpy(np.float32) @ np.array(weights, np.float32)
