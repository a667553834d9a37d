import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import mlflow
import numpy as np
import pytest
import tensorflow as tf

import coldchain
from coldchain.workflows import handover
from coldchain_registry.bundle.digests import folder_digests
from tests.models import mlflow_run, normal, ops_in, refusing_port, register, run_bundle, tiny_keras

X = normal(5, 4, seed=1)
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import coldchain.workflows.pipeline, coldchain.cli
coldchain.builder.run_isolated = None
coldchain.cli.main()
"""


def published(services):
    names = [model.name for model in services.tracking.client.search_registered_models()]
    stored = [item.key for prefix in ("exports", "bundles", "staging") for item in services.store.list(prefix)]
    return [name for name in names if name.endswith("-frozen")] + stored


def test_export_to_s3_is_linked_signed_and_not_repeated(s3_services):
    model = tiny_keras()
    register(s3_services, model, metrics={"accuracy": 0.9}, input_example=X)
    client = s3_services.tracking.client
    client.set_registered_model_alias("tiny", "champion", "1")

    export = coldchain.export("models:/tiny@champion")

    assert (export.uri, export.source, export.verdict) == ("models:/tiny-frozen/1", "models:/tiny/1", "pass")
    version, source = client.get_model_version("tiny-frozen", "1"), client.get_model_version("tiny", "1")
    assert version.source == export.location and version.source.startswith("s3://")
    assert version.tags["coldchain.source"] == "models:/tiny/1"
    assert source.tags["coldchain.export"] == export.uri
    assert [item.path for item in client.list_artifacts(version.run_id)] == ["report.html"]

    bundle = coldchain.pull(export.uri, "bundle")
    assert bundle.checks.probes["example"] == 1
    assert bundle.manifest.source.training.metrics == {"accuracy": 0.9}
    assert {"Rsqrt", "Mul", "ReadVariableOp"}.isdisjoint(ops_in("bundle"))
    np.testing.assert_allclose(run_bundle("bundle", {"features": X})["scores"], model(X), atol=1e-5)
    statement = json.loads(Path("bundle/provenance.json").read_text())
    subjects = {item["name"]: item["digest"]["sha256"] for item in statement["subject"]}
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert subjects["graphdef/model.pb"] == folder_digests(Path("bundle"))["graphdef/model.pb"]

    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "export", "models:/tiny/1", "--json"]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(again.stdout) == export.model_dump()
    assert len(client.search_model_versions("name = 'tiny-frozen'")) == 1


@pytest.mark.usefixtures("in_process")
class TestInOneProcess:
    @pytest.mark.parametrize("exported", [False, True])
    def test_keras_flavor(self, services, exported):
        model = tiny_keras()
        signature = mlflow.models.infer_signature({"features": X})
        with mlflow_run(services):
            mlflow.keras.log_model(
                model,
                name="m",
                registered_model_name="tiny",
                save_exported_model=exported,
                signature=signature,
                pip_requirements=["keras"],
            )
        coldchain.pull(coldchain.export("models:/tiny/1").uri, "bundle")
        (scores,) = run_bundle("bundle", {"inputs" if exported else "features": X}).values()
        np.testing.assert_allclose(scores, model(X), atol=1e-5)

    def test_keras_autolog(self, services, monkeypatch):
        monkeypatch.setenv("MLFLOW_REQUIREMENTS_INFERENCE_TIMEOUT", "1")  # it then takes its default requirements
        model = tiny_keras()
        model.compile("sgd", "mse")
        mlflow.keras.autolog()
        try:
            with mlflow_run(services):
                model.fit(X, normal(5, 3), verbose=0)
                mlflow.register_model(mlflow.last_logged_model().model_uri, "tiny")
        finally:
            mlflow.keras.autolog(disable=True)
        coldchain.pull(coldchain.export("models:/tiny/1").uri, "bundle")
        np.testing.assert_allclose(run_bundle("bundle", {"features": X})["scores"], model(X), atol=1e-5)

    def test_tf2_module(self, services):
        module = tf.Module()
        module.weights = tf.Variable(normal(4, 2))
        module.__call__ = tf.function(lambda x: {"y": x @ module.weights}, input_signature=[tf.TensorSpec([None, 4])])
        uri = register(services, module, saved_model_kwargs={"signatures": module.__call__})
        coldchain.pull(coldchain.export(uri).uri, "bundle")
        np.testing.assert_allclose(run_bundle("bundle", {"x": X})["y"], X @ normal(4, 2), atol=1e-5)

    def test_another_recipe_is_another_export(self, services):
        uri = register(services, tiny_keras())
        first, plain = coldchain.export(uri), coldchain.export(uri, coldchain.Recipe(optimize=False))
        Path("coldchain.toml").write_text("[models.tiny]\nno_optimize = true\n")
        assert (first.version, plain.version) == (1, 2)
        assert coldchain.export(uri) == plain
        with pytest.raises(coldchain.Refused, match="itself an export"):
            coldchain.export(first.uri)

    def test_a_failed_check_publishes_nothing(self, services, cli, monkeypatch):
        from coldchain.compiler.freezing import variables

        read = variables.read_variables
        monkeypatch.setattr(variables, "read_variables", lambda *given: [v * 1.01 for v in read(*given)])
        status, _, error = cli("export", register(services, tiny_keras()))
        assert status == 4 and "scores" in error
        assert published(services) == []

    def test_a_file_changed_between_stages_is_not_published(self, services):
        from coldchain.config.job import Work
        from coldchain.workflows import pipeline
        from coldchain_registry.mlflow.model_uri import ModelUri

        work = Work(Path("work").resolve())
        pipeline.pull(services, work, ModelUri.parse(register(services, tiny_keras())))
        pipeline.build(services, work)
        with (work.bundle / "graphdef/model.pb").open("ab") as file:
            file.write(b"\0")
        with pytest.raises(coldchain.VerificationFailed, match=r"graphdef/model\.pb was changed"):
            pipeline.publish(services, work)
        assert published(services) == []

    def test_a_staged_file_that_was_changed_is_noticed(self, services):
        ticket = handover.build(services, handover.pull(services, register(services, tiny_keras())), "freeze")
        largest = max(services.store.list(ticket.prefix), key=lambda item: item.size)
        Path(services.store.url(largest.key)).write_bytes(b"other")
        with pytest.raises(coldchain.VerificationFailed, match="was changed"):
            handover.build(services, ticket, "convert")

    @pytest.mark.slow
    def test_mlflow_loads_and_serves_the_export_without_coldchain(self, services):
        model = tiny_keras()
        export = coldchain.export(register(services, model))
        coldchain.pull(export.uri, "bundle")
        script = Path(__file__).with_name("serve_without_coldchain.py")
        environment = {**os.environ, "MLFLOW_TRACKING_URI": services.tracking.uri, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, script, export.uri, "bundle", json.dumps(X.tolist())]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
        answers = json.loads(done.stdout.splitlines()[-1])
        assert list(answers) == ["registry", "folder", "served", "csv"]
        for scores in answers.values():
            np.testing.assert_allclose(scores, model(X), atol=1e-5)
        assert not [path for path in Path("bundle").rglob("*") if "pickle" in path.name or path.suffix == ".pkl"]
        assert coldchain.verify("bundle").signed_by == services.signing_key.id

    @pytest.mark.parametrize(
        ("uri", "message"),
        [
            ("models:/tiyn/1", "Did you mean 'tiny'"),
            ("models:/tiny/7", "no version 7"),
            ("models:/tiny@champion", "no alias 'champion'"),
            ("tiny", "not a model URI"),
        ],
    )
    def test_unknown_names(self, services, cli, uri, message):
        services.tracking.client.create_registered_model("tiny")
        status, _, error = cli("export", uri)
        assert status == 2 and message in error

    @pytest.mark.parametrize(
        ("damage", "message"), [("empty", "missing or empty"), ("cut", "truncated"), ("zero", "empty")]
    )
    def test_damaged_artifacts(self, services, cli, damage, message):
        uri = register(services, tiny_keras())
        (file,) = services.home.rglob("model.keras")
        if damage == "empty":
            for path in [path for path in file.parents[1].rglob("*") if path.is_file()]:
                path.unlink()
        else:
            file.write_bytes(file.read_bytes()[: 2000 if damage == "cut" else 0])
        status, _, error = cli("export", uri)
        assert status == 3 and message in error
        assert published(services) == []

    def test_another_framework(self, services, cli):
        from sklearn.dummy import DummyRegressor

        with mlflow_run(services):
            model = DummyRegressor().fit(X, X[:, 0])
            mlflow.sklearn.log_model(model, name="m", registered_model_name="forest", pip_requirements=["scikit-learn"])
        status, output, _ = cli("export", "models:/forest/1", "--json")
        assert status == 3 and "a sklearn model" in json.loads(output)["error"]

    @pytest.mark.parametrize("address", ["http://127.0.0.1:{}", "postgresql+psycopg2://me:hunter2@127.0.0.1:{}/mlflow"])
    def test_unreachable_mlflow(self, cli, monkeypatch, address):
        with refusing_port() as port:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", address.format(port))
            status, _, error = cli("export", "models:/tiny/1")
        assert status == 5 and f"127.0.0.1:{port}" in error and "hunter2" not in error

    def test_unreachable_s3(self, s3_services, cli, monkeypatch):
        uri = register(s3_services, keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]))
        with refusing_port() as port, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            status, _, error = cli("export", uri)
        assert status == 5 and "unreachable" in error
        assert published(s3_services) == []
