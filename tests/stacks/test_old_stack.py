"""A team that upgrades nothing: TensorFlow 2.15, MLflow 2.17 with stages, Airflow 2.10, and a light server.

The tests are one story, in order.
"""

import subprocess
from pathlib import Path

import boto3
import numpy as np
import pytest
from sklearn.datasets import load_digits

from coldchain_registry.signing.keys import SigningKey
from tests.integration.airflow_api import REGISTRY_DAG
from tests.integration.stack import wait_for
from tests.stacks.environments import OLD_MLFLOW, OLD_TENSORFLOW, airflow_environment, environment, skinny
from tests.stacks.servers import PRIVATE, LocalAirflow, mlflow_server

pytestmark = pytest.mark.stacks

RECIPES = """
[models.digits]
targets = ["onnx"]

[models.digits.policy.aliases]
staging = { follow_stage = "Production", stage = "Staging", metrics.accuracy.min = 0.8 }
production = { follow_stage = "Production", stage = "Production", approval = true }
"""
KEY = SigningKey.generate()
ROLE = "arn:aws:iam::123456789012:role/exporter"
WHO = """
import boto3, importlib.util, coldchain.airflow
with coldchain.airflow.connected() as services:
    assert services.store.client.meta.config.s3["addressing_style"] == "path"
    session = services.settings.connections.s3.session
    print(*(maker.client("sts").get_caller_identity()["Arn"] for maker in (session, boto3.session.Session())))
assert not importlib.util.find_spec("tensorflow")
"""
SERVE = """
import importlib.util, coldchain, numpy as np
with coldchain.load("models:/digits-frozen@production") as model:
    np.save("served.npy", model({"image": np.load("answers.npz")["image"]})["digit"])
assert coldchain.audit().ok and not importlib.util.find_spec("tensorflow")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("team")


@pytest.fixture(scope="module")
def mlflow_uri(folder):
    with mlflow_server(environment("mlflow", *OLD_MLFLOW), folder / "mlflow") as uri:
        digits = load_digits()
        np.savez(folder / "digits.npz", images=digits.images[..., None].astype("float32") / 16, labels=digits.target)
        command = [environment("training", *OLD_TENSORFLOW), Path(__file__).with_name("train_digits.py")]
        subprocess.run(command, cwd=folder, env=PRIVATE | {"MLFLOW_TRACKING_URI": uri}, check=True)
        yield uri


@pytest.fixture(scope="module")
def airflow(folder, mlflow_uri, s3_endpoint):
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket="old-stack")
    store = {"store": "s3://old-stack/models", "endpoint_url": s3_endpoint, "region_name": "us-east-1"}
    store |= {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "role_arn": ROLE}
    connections = {
        "coldchain_mlflow": {"host": mlflow_uri},
        "coldchain_store": {"extra": store | {"config_kwargs": {"s3": {"addressing_style": "path"}}}},
        "coldchain_signing_key": {"password": KEY.private_pem.decode()},
    }
    python = airflow_environment("2.10")
    airflow = LocalAirflow(python, folder / "airflow", RECIPES, connections, AWS_ENDPOINT_URL_STS=s3_endpoint)
    airflow.run("airflow", "db", "migrate")
    with airflow.service("scheduler", "--skip-serve-logs"):
        wait_for("the DAGs", lambda: len(airflow.dags()) == 4)
        yield airflow


@pytest.fixture(scope="module")
def outside(folder, mlflow_uri, s3_endpoint):
    """The variables of someone with MLflow, the store and the public key."""
    (folder / "trusted").mkdir()
    (folder / "trusted/key.pem").write_bytes(KEY.public_pem)
    return PRIVATE | {
        "MLFLOW_TRACKING_URI": mlflow_uri,
        "MLFLOW_S3_ENDPOINT_URL": s3_endpoint,
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "COLDCHAIN_STORE": "s3://old-stack/models",
        "COLDCHAIN_TRUSTED_KEYS": str(folder / "trusted"),
    }


def stage(mlflow_uri):
    import mlflow

    return mlflow.MlflowClient(mlflow_uri).get_model_version("digits-frozen", "1").current_stage


def test_the_connection_assumes_its_role_in_a_worker_without_tensorflow(airflow):
    identities = airflow.run("python", "-c", WHO).splitlines()[-1].split()
    assert [":assumed-role/exporter/" in identity for identity in identities] == [True, True]


def test_a_secrets_backend_that_is_down_is_an_outage(airflow):
    with airflow.vault_down():
        airflow.unpause("collect_garbage")
        wait_for("the first try", lambda: {"up_for_retry", "failed"} & set(airflow.states("collect_garbage", "gc")))
    assert "Cannot read the connection coldchain_mlflow from Vault" in airflow.logs("collect_garbage")
    airflow.wait_for_success("collect_garbage")


def test_the_dag_exports_what_is_in_production_and_promotes_it(airflow, mlflow_uri):
    airflow.unpause(REGISTRY_DAG)
    airflow.wait_for_success(REGISTRY_DAG)
    airflow.query("UPDATE dag SET is_paused = 1 WHERE dag_id = ?", REGISTRY_DAG)
    assert stage(mlflow_uri) == "Staging"
    published = "SELECT rendered_map_index FROM task_instance WHERE task_id = 'export.publish' AND state = 'success'"
    assert airflow.query(published) == [("digits/1",)]


def test_the_command_in_its_log_approves(airflow, mlflow_uri, outside):
    command = "coldchain promote digits-frozen 1 --alias production --approved-by YOUR_NAME"
    assert command in airflow.logs(REGISTRY_DAG)
    signer = airflow.environment | outside | {"COLDCHAIN_SIGNING_KEY_PEM": KEY.private_pem.decode()}
    subprocess.run(command.replace("YOUR_NAME", "Ada").split(), env=signer, check=True)
    assert stage(mlflow_uri) == "Production"


def test_the_audit_passes_and_keeps_the_logs_head(airflow):
    airflow.unpause("audit_lineage")
    airflow.wait_for_success("audit_lineage")
    assert '"digits-frozen": "2:' in airflow.run("airflow", "variables", "get", "coldchain_log_heads")


def test_a_light_server_gives_the_trained_models_numbers(folder, outside):
    python = environment("server", skinny("onnx"))
    files = {path for path in python.parents[1].rglob("*") if path.is_file() and not path.is_symlink()}
    size = sum(path.stat().st_size for path in files)
    print(f"The server's environment has {size / 1e6:.0f} MB")
    assert size < 400e6
    subprocess.run([python, "-c", SERVE], env=outside, cwd=folder, check=True)
    np.testing.assert_allclose(np.load(folder / "served.npy"), np.load(folder / "answers.npz")["expected"], atol=1e-5)
