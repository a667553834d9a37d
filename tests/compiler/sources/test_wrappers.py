"""An MLflow model with code around its network is exported only if the export gives what its `predict` does."""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import mlflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from mlflow.models import infer_signature

import coldchain
from tests.compiler.sources.wrapping import W, X, grafts, network, wrapper
from tests.models import mlflow_run, run_bundle
from tests.saving import assert_computes, freeze

FRAME = pd.DataFrame(X.astype("float64"), columns=["a", "b", "c"])
COUNTED = FRAME.assign(b=[1, 5, 2, 7])
slow = pytest.mark.slow


def fails(source, pattern, **recipe):
    with pytest.raises(coldchain.CheckFailed, match=f"(?s)predict of its wrapper.*{pattern}.*--pre-graft.*--unwrap"):
        freeze(source, trust_source=True, **recipe)
    assert not Path("bundle").exists()


@pytest.mark.usefixtures("in_process")
def test_a_scaler_around_a_breast_cancer_classifier(services, cli):
    from sklearn.datasets import load_breast_cancer

    rows, labels = load_breast_cancer(return_X_y=True)
    rows = rows.astype("float32")
    mean, deviation = rows.mean(0), rows.std(0)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((30,), name="x"), keras.layers.Dense(2, "softmax", name="y")])
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    model.fit((rows - mean) / deviation, labels, batch_size=569, epochs=15, verbose=0)
    model.save("net.keras")

    class Scaled(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            self.net = keras.models.load_model(context.artifacts["net"])

        def predict(self, context, model_input, params=None):
            model_input -= mean
            return self.net(model_input / deviation).numpy()

    with mlflow_run(services):
        logged = mlflow.pyfunc.log_model(
            name="m",
            python_model=Scaled(),
            artifacts={"net": "net.keras"},
            signature=infer_signature(rows),
            registered_model_name="cancer",
            pip_requirements=["keras"],
        )
        expected = mlflow.pyfunc.load_model(logged.model_uri).predict(rows.copy())
    assert (model(rows).numpy().argmax(1) != expected.argmax(1)).mean() > 0.2
    np.save("rows.npy", rows[::9])
    export = ("export", "models:/cancer/1", "--samples", "rows.npy")

    status, _, error = cli(*export)
    assert status == 3 and all(flag in error for flag in ("--trust-source", "--pre-graft", "--unwrap net"))
    status, _, error = cli(*export, "--trust-source")
    assert status == 4 and "predict of its wrapper (a pickled PythonModel)" in error
    assert not services.tracking.versions("cancer-frozen")

    step = grafts(f"(x - {mean.tolist()}) / {deviation.tolist()}")["pre_graft"]
    status, output, error = cli(*export, "--trust-source", "--pre-graft", step, "--json")
    assert (status, json.loads(output)["verdict"]) == (0, "pass"), error
    assert cli("pull", "models:/cancer-frozen/1", "-o", "restated")[0] == 0
    np.testing.assert_allclose(run_bundle("restated", {"x": rows})["y"], expected, atol=1e-5)
    assert "whose predict was the reference" in cli("lineage", "restated")[1]

    assert cli(*export, "--unwrap", "net")[0] == 0
    assert cli("pull", "models:/cancer-frozen/2", "-o", "alone")[0] == 0
    manifest = json.loads(Path("alone/manifest.json").read_text())
    assert manifest["source"]["unwrapped"] == manifest["recipe"]["unwrap"] == "net"
    assert "Unwrapped: this is the artifact net alone" in Path("alone/report.html").read_text()
    assert all("unwrapped to" in cli("lineage", "alone", "--format", form)[1] for form in ("tree", "mermaid"))
    assert "wrapper" not in [item.kind for audit in [coldchain.audit()] for item in audit.findings + audit.notes]


def test_nothing_runs_without_trust_however_the_folder_is_named():
    source = wrapper("return net(x)", "outer/wrapped")
    with Path(source, "wrapper.py").open("a") as code:
        code.write("open('mark', 'w')")
    with tarfile.open("packed.tar.gz", "w:gz") as archive:
        archive.add(source)
    for path in (source, "outer", "packed.tar.gz"):
        with pytest.raises(coldchain.Refused, match=r"(?s)wrapper \(a model from code\).*--trust-source.*--unwrap"):
            freeze(path)
    found = coldchain.inspect(source)
    assert found.wrapper == "a model from code" and "--unwrap net" in found.obstacles[0] and found.parameters == 6
    freeze(source, unwrap="net")
    with pytest.raises(coldchain.Refused, match="wrapper"):
        coldchain.compare(source, "bundle")
    assert coldchain.compare(source, "bundle", coldchain.Recipe(unwrap="net")).verdict == "pass"
    assert not Path("mark").exists()


@pytest.mark.parametrize(
    ("body", "example"),
    [
        ("return pd.DataFrame(net(x[['a', 'b', 'c']]), columns=['no', 'yes'])", FRAME),
        ("return {'scores': net(x['rows']).tolist()}", {"rows": X}),
        pytest.param("return net(x).astype('float64')", None, marks=slow),
        pytest.param("return net(x['x'])", None, marks=slow),
        pytest.param("return [{'y': row} for row in net(x.values)]", None, marks=slow),
        pytest.param("return self.nets['net'].predict(x)", None, marks=slow),
        pytest.param("return net(x)", COUNTED, marks=slow),
        pytest.param("assert np.isfinite(x).all()\nreturn net(x)", X, marks=slow),
    ],
)
def test_a_wrapper_that_changes_nothing_exports(body, example, capfd):
    source = wrapper(body, input_example=example)
    files = sorted(Path(source).rglob("*"))
    capfd.readouterr()
    bundle = freeze(source, trust_source=True)
    assert (bundle.checks.verdict, bundle.manifest.source.wrapper) == ("pass", "a model from code")
    assert_computes({"x": X}, {"y": X @ W})
    assert sorted(Path(source).rglob("*")) == files and not capfd.readouterr().out


@pytest.mark.parametrize(
    ("body", "example", "pattern"),
    [
        ("return net(x).argmax(1)", X, r"float32\[4, 2\], not float32\[4\]"),
        ("return net(np.nan_to_num(x, posinf=np.inf, neginf=-np.inf))", X, "hold nan"),
        ("return net(np.where(x == -999, 0, x))", X, "hold -999"),
        ("return net(x / 2 if isinstance(x, pd.DataFrame) else x)", None, "as DataFrame"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("return net(np.clip(x, -5e4, 5e4))", X, "times as large|hold"),
                ("return net(np.where(x == 1.5e9, 0, x))", X, "differ"),
                ("return net(x.fillna(0))", COUNTED, "hold nan"),
                ("return net(x[['c', 'b', 'a']])", FRAME, "example inputs"),
                ("return net(np.c_[x, x['a']])", FRAME[["a", "b"]], "no input in common.*takes a, b"),
                ("return net(x[:500])", X, "another length"),
                ("return np.where(net(x) > 0, 'yes', 'no')", X, "returns text"),
                ("return {'y': net(x), 'label': net(x).argmax(1)}", X, "returns y, label"),
                ("return net(x) if len(x) != 3 else None", X, "Python objects"),
                ("return net(x) + np.random.normal(size=2)", X, "different answers"),
            ]
        ),
    ],
)
def test_any_other_wrapper_fails(body, example, pattern):
    fails(wrapper(body, input_example=example), f"({pattern})")


def test_steps_from_parameters_and_settings_restated_as_grafts():
    body = (
        "y = net(np.minimum(x, context.model_config['most'])) * params['gain']\n"
        "return pd.DataFrame({'label': y.argmax(1), 'p0': y[:, 0], 'p1': y[:, 1]})"
    )
    source = wrapper(body, model_config={"most": 4000.0}, signature=infer_signature(X, params={"gain": 2.0}))
    after = "{'scores': y * 2, 'label': tf.argmax(y, 1)}"
    fails(source, "differ", **grafts(after=after))
    bundle = freeze(source, trust_source=True, **grafts("tf.minimum(x, 4000.0)", after))
    assert bundle.checks.verdict == "pass" and "gain=2.0" in bundle.manifest.warnings[0]
    assert_computes({"x": X}, {"scores": X @ W * 2, "label": (X @ W).argmax(1)})


@slow
def test_a_graft_input_sets_the_parameter_of_its_name():
    source = wrapper("return net(x) * params['gain']", signature=infer_signature(X, params={"gain": 1.0}))
    fails(source, "differ", graft_inputs="gain=float32[]", **grafts(after="{'z': y + 0 * t['gain']}"))
    freeze(source, trust_source=True, graft_inputs="gain=float32[]", **grafts(after="{'z': y * t['gain']}"))
    assert_computes({"x": X, "gain": 3}, {"z": X @ W * 3})


@slow
def test_text_that_the_wrapper_tidies():
    words = keras.Input((1,), dtype="string", name="word")
    keras.Model(words, keras.layers.StringLookup(vocabulary=["ab", "cd"])(words)).save("words.keras")
    body = "return self.nets['net'](__import__('tensorflow').constant([[word{}] for word in x['word']])).numpy()"
    options = {"artifacts": {"net": "words.keras"}, "input_example": pd.DataFrame({"word": ["ab", "cd"]})}
    fails(wrapper(body.format(".lower()"), "lowering", **options), "upper case")
    assert freeze(wrapper(body.format(""), **options), trust_source=True).checks.verdict == "pass"


@slow
def test_a_signature_that_fixes_a_size_which_the_network_leaves_free():
    ids = keras.Input((None,), dtype="int32", name="ids")
    keras.Model(ids, keras.layers.Embedding(50, 2)(ids)).save("ids.keras")
    options = {"artifacts": {"net": "ids.keras"}, "signature": infer_signature(np.ones((2, 11), "int64"))}
    fails(wrapper("return self.nets['net'](np.where(x < 50, x, 1)).numpy()", "unknown", **options), "differ")
    bundle = freeze(wrapper("return self.nets['net'](x).numpy()", **options), trust_source=True)
    assert bundle.checks.verdict == "pass" and bundle.contract.inputs["ids"].shape == (None, None)


def test_two_loader_modules_of_one_name_are_each_their_own_reference():
    for folder, factor in (("same", 1), ("double", 2)):
        Path("serving.py").write_text(
            "import keras, types\ndef _load_pyfunc(path):\n    net = keras.models.load_model(path)\n"
            f"    return types.SimpleNamespace(predict=lambda x: net(x).numpy() * {factor})"
        )
        options = {"data_path": network(), "code_paths": ["serving.py"], "pip_requirements": ["keras"]}
        mlflow.pyfunc.save_model(folder, loader_module="serving", signature=infer_signature(X), **options)
    with pytest.raises(coldchain.Refused, match=r"(?s)loader module serving.*--unwrap data/net.keras"):
        freeze("same")
    freeze("same", trust_source=True)
    compared = coldchain.compare("double", "bundle", coldchain.Recipe(trust_source=True))
    assert compared.verdict == "fail" and "predict of its wrapper" in compared.variants["graphdef"].diagnosis[0]
    assert not list(Path("same").rglob("__pycache__"))


def test_several_networks():
    artifacts = {"a": network("a.keras", -W), "net": network()}
    source = wrapper("return net(x)", artifacts=artifacts)
    with pytest.raises(coldchain.Refused, match="--unwrap a or --unwrap net"):
        freeze(source)
    fails(wrapper("return net(x) + self.nets['a'](x).numpy() / 2", "both", artifacts=artifacts), "differ")
    freeze(source, trust_source=True)
    assert_computes({"x": X}, {"y": X @ W})
    freeze(source, unwrap="a")
    assert_computes({"x": X}, {"y": X @ -W})
    for name in ("nett", "../net.keras", str(Path("net.keras").absolute()), "artifacts"):
        with pytest.raises(coldchain.UsageError, match="net"):
            freeze(source, unwrap=name)
    with pytest.raises(coldchain.UsageError, match="this has none"):
        freeze("net.keras", unwrap="net")


def test_a_wrapper_inside_a_wrapper_and_one_that_does_not_load():
    outer = wrapper("return net(x)", "outer", artifacts={"inner": wrapper("return -net(x)", "inner")})
    with pytest.raises(coldchain.Refused, match=r"(?s)wrapper too.*--unwrap artifacts/inner/artifacts/net.keras"):
        freeze(outer, unwrap="inner")
    with pytest.raises(coldchain.Refused, match=r"(?s)does not load.*--unwrap"):
        freeze(outer, trust_source=True)


def test_another_flavor_around_a_network_is_a_wrapper():
    Path("logged").mkdir()
    shutil.move(network(), "logged")
    Path("logged/MLmodel").write_text("flavors: {transformers: {framework: tf}}")
    with pytest.raises(coldchain.Refused, match=r"(?s)flavor transformers.*--unwrap net.keras"):
        freeze("logged")


def test_a_saved_model_answers_with_the_signature_that_it_was_logged_with():
    spec = tf.TensorSpec([None, 3], name="x")
    functions = {"serving_default": lambda x: {"y": x}, "negated": lambda x: {"y": -x}}
    signatures = {key: tf.function(function).get_concrete_function(spec) for key, function in functions.items()}
    tf.saved_model.save(tf.Module(), "logged/tfmodel", signatures)
    Path("logged/MLmodel").write_text(
        "flavors: {tensorflow: {saved_model_dir: tfmodel, meta_graph_tags: [serve], signature_def_key: negated}}"
    )
    freeze("logged")
    assert_computes({"x": X}, {"y": -X})


def test_a_module_whose_signature_is_not_what_mlflow_calls():
    class Net(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")])
        def __call__(self, x):
            return x @ W

    def logged(folder, factor):
        net = Net()
        serve = tf.function(lambda x: {"y": net(x * factor)}).get_concrete_function(tf.TensorSpec([None, 3], name="x"))
        mlflow.tensorflow.save_model(net, folder, saved_model_kwargs={"signatures": serve}, pip_requirements=["keras"])
        return folder

    freeze(logged("same", 1))
    with pytest.raises(coldchain.Refused, match="--signature __call__"):
        freeze(logged("other", 2))
    freeze("other", signature="__call__")
    assert_computes({"x": X}, {"output_0": mlflow.pyfunc.load_model("other").predict(X)})
    freeze("other", signature="serving_default")
    assert_computes({"x": X}, {"y": 2 * X @ W})
