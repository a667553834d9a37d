"""A failure says where the fault is and how to see it again; `compare` judges files as they are now."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.cli.recipe_flags import RECIPE_FLAGS
from coldchain.compiler.passes import optimize
from coldchain.compiler.stages import freeze as freeze_stage
from tests.compiler.checks.graphs import compared, frozen, save
from tests.models import normal, read_graph_def, run_bundle, tiny_keras

FIRST, SECOND = normal(4, 6), normal(6, 3, seed=1)
ROWS = [None, 4]


def network(x, fault=1.0, scope="layer"):
    hidden = tf.tanh(tf.matmul(x, FIRST, name=f"{scope}1"))
    logits = tf.matmul(hidden, tf.constant(SECOND * np.float32(fault), name=f"{scope}2/kernel"), name=f"{scope}2")
    return {"y": tf.nn.softmax(logits)}


def scale_weights(graph):
    node = graph.main.nodes["layer2/kernel"]
    changed = np.array_equal(node.value, SECOND)
    node.value = SECOND * np.float32(1.01)
    return changed


def crash(graph):
    raise IndexError("no such port")


def again(message):
    return shlex.split(re.search(r"To see it again: coldchain (.*)", message)[1])


@pytest.mark.parametrize(
    ("broken", "detail"),
    [(scale_weights, r"diverges is layer2:0 \(MatMul\).*layer2/kernel differs"), (crash, "raises IndexError")],
)
def test_a_faulty_pass_is_named_and_left_out(broken, detail, monkeypatch, passes_left_out):
    passes = freeze_stage.OPTIMIZATIONS
    monkeypatch.setattr(freeze_stage, "OPTIMIZATIONS", (*passes[:3], broken, *passes[3:]))
    bundle = frozen(network, x=ROWS)
    (warning,) = bundle.manifest.warnings
    assert re.search(f"without the pass {broken.__name__}.*{detail}", warning)
    assert passes_left_out.pop() == warning
    assert [record.name for record in bundle.manifest.passes] == [rewrite.__name__ for rewrite in passes]
    x = normal(3, 4)
    np.testing.assert_allclose(run_bundle("bundle", {"x": x})["y"], network(x)["y"], atol=1e-6)


@pytest.mark.parametrize("optimized", [True, False])
def test_a_pass_that_is_left_out_does_not_run_for_a_converted_target(optimized, monkeypatch, passes_left_out):
    def with_an_op_to_lower(x):
        return network(tf.raw_ops.Select(condition=x > 0, x=x, y=x * 0.5))

    for module in (optimize, freeze_stage):
        monkeypatch.setattr(module, "OPTIMIZATIONS", (scale_weights, *module.OPTIMIZATIONS))
    bundle = frozen(with_an_op_to_lower, {"targets": ["onnx"], "optimize": optimized}, x=ROWS)
    assert bundle.checks.variants["onnx"].verdict == "pass"
    assert len(passes_left_out) == optimized
    passes_left_out.clear()


def test_a_fault_in_writing_fails_the_freeze_and_can_be_seen_again(monkeypatch, cli):
    def write_wrongly(graph, *arguments):
        scale_weights(graph)
        return write(graph, *arguments)

    write = freeze_stage.write_variant
    monkeypatch.setattr(freeze_stage, "write_variant", write_wrongly)
    save("my model.pb", network, x=ROWS)
    status, _, error = cli("freeze", "my model.pb", "-o", "bundle", "--output", "p=y")
    assert status == 4 and "writing the file introduced the fault" in error and not Path("bundle").exists()
    assert cli(*again(error))[0] == 4
    monkeypatch.setattr(freeze_stage, "write_variant", write)
    assert cli(*again(error))[0] == 0


def test_compare_judges_numbers_and_names_the_first_tensor_that_diverges(cli):
    tiny_keras().save("model.keras")
    coldchain.freeze("model.keras", "bundle")
    graph_def = read_graph_def("bundle")
    graph_def.node.add(name="harmless", op="NoOp")
    Path("bundle/graphdef/model.pb").write_bytes(graph_def.SerializeToString())
    assert cli("compare", "model.keras", "bundle")[0] == 0

    product = next(node for node in graph_def.node if node.op == "MatMul")
    kernel = next(node for node in graph_def.node if node.name == product.input[1]).attr["value"].tensor
    kernel.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(kernel) * np.float32(1.01)))
    Path("bundle/graphdef/model.pb").write_bytes(graph_def.SerializeToString())
    before = sorted(Path("bundle").rglob("*"))
    status, shown, _ = cli("compare", "model.keras", "bundle")
    assert status == 4 and f"diverges is {product.name}:0 (MatMul)" in shown
    assert sorted(Path("bundle").rglob("*")) == before
    status, document, _ = cli(*again(shown), "--json")
    output = json.loads(document)["variants"]["graphdef"]["outputs"]["scores"]
    assert (status, output["failed_probe"]) == (4, 0)

    Path("bundle/graphdef/model.pb").write_bytes(b"\x0a\xff")
    status, shown, _ = cli("compare", "model.keras", "bundle")
    assert status == 4 and "does not load" in shown


def test_a_samples_values_stay_out_of_the_reasons():
    np.savez("people.npz", x=["Ada Lovelace"])
    check = compared(lambda x: {"y": x}, lambda x: {"y": x + "!"}, {"samples": "people.npz"}, x=("string", [None]))
    assert check.verdict == "fail" and "Ada" not in check.model_dump_json()


def test_a_converted_variant_that_fails_names_its_stage(monkeypatch):
    from coldchain.compiler.stages import convert

    def write_wrongly(graph, *arguments):
        scale_weights(graph := graph.copy())
        return write(graph, *arguments)

    write = convert.write_variant
    monkeypatch.setattr(convert, "write_variant", write_wrongly)
    with pytest.raises(coldchain.CheckFailed, match=r"(?s)convert stage introduced.*input\.npz.*--target=onnx"):
        frozen(network, {"target": "onnx"}, x=ROWS)


def test_a_bundle_of_another_model_fails():
    frozen(network, x=ROWS)
    save("other.pb", lambda z: network(z), z=ROWS)
    check = coldchain.compare("other.pb", "bundle").variants["graphdef"]
    assert check.verdict == "fail" and "the bundle takes x float32[?, 4], and the source z" in check.outputs["y"].reason


def test_tensors_with_other_names_are_matched_by_value():
    check = compared(network, lambda x: network(x, 1.01, scope="dense"), x=ROWS)
    assert "diverges is dense2:0 (MatMul)" in check.diagnosis[0]


def test_swapped_outputs_fail_unless_their_names_say_nothing():
    def heads(*names):
        return lambda x: dict(zip(names, [tf.sin(x), tf.cos(x)], strict=True))

    assert compared(heads("a", "b"), heads("b", "a"), x=ROWS).verdict == "fail"
    assert compared(heads("a", "b"), heads("Identity_1", "Identity"), x=ROWS).verdict == "pass"


def test_inputs_that_cannot_be_told_apart_need_match():
    save("source.pb", lambda a, b: {"y": a - b}, a=ROWS, b=ROWS)
    save("other.pb", lambda p, q: {"y": q - p}, p=ROWS, q=ROWS)
    with pytest.raises(coldchain.UsageError, match="--match"):
        coldchain.compare("source.pb", "other.pb")
    assert coldchain.compare("source.pb", "other.pb", match={"a": "q", "b": "p"}).verdict == "pass"
    assert coldchain.compare("source.pb", "other.pb", match={"a": "p", "b": "q"}).verdict == "fail"


def test_files_made_by_other_tools():
    import tf2onnx

    save("source.pb", network, x=ROWS)
    spec = tf.TensorSpec(ROWS, name="input_1")
    for fault, verdict in ((1, "pass"), (1.01, "fail")):
        function = tf.function(lambda x, fault=fault: network(x, fault)["y"], input_signature=[spec])
        tf2onnx.convert.from_function(function, [spec], output_path="model.onnx")
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
        Path("model.tflite").write_bytes(converter.convert())
        for file in ("model.onnx", "model.tflite"):
            assert coldchain.compare("source.pb", file).verdict == verdict
    Path("model.onnx").write_text("not a model")
    assert "does not load" in coldchain.compare("source.pb", "model.onnx").variants["model.onnx"].outputs["y"].reason


def test_compare_runs_every_variant_of_a_bundle():
    frozen(network, {"target": "litert"}, x=ROWS)
    Path("bundle").rename("right")
    frozen(lambda x: network(x, 1.01), {"target": "litert"}, x=ROWS)
    Path("right/litert/model.tflite").replace("bundle/litert/model.tflite")
    checks = coldchain.compare("source.pb", "bundle")
    assert {name: check.verdict for name, check in checks.variants.items()} == {"graphdef": "pass", "litert": "fail"}


def test_the_printed_flags_give_the_same_recipe(cli, monkeypatch):
    recipe = coldchain.Recipe.of(
        tags=["a", "b"], inputs="x=in:1", pins="flag:0=false", optimize=False, trust_source=True, samples="my s.npz",
        pixel_range="-1,1", tolerances=["0.01", "y=0.1"], graft="yolo", anchors="1,2,3,4", targets=["onnx", "tfjs"],
        graft_params={"masks": [[0], [1]], "clip": False, "name": "3"}, pre_graft="a b.py:f", precisions="int8",
        pre_graft_inputs="x=uint8[?,3]",
    )  # fmt: skip
    seen = []

    def note(source, output, recipe, name, config):
        seen.append(recipe)
        raise coldchain.Refused("enough")

    monkeypatch.setitem(vars(coldchain), "freeze", note)
    cli("freeze", "model", "-o", "bundle", *recipe.as_flags())
    assert seen[0].model_dump() == recipe.model_dump()
    assert RECIPE_FLAGS.keys() ^ coldchain.Recipe.model_fields.keys() == {"optimize", "no_optimize"}
