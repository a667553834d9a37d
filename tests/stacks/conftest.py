import pytest

from coldchain.workflows.services import Services
from tests.registry.shop import Shop, build
from tests.stacks.environments import OLD_MLFLOW, environment
from tests.stacks.servers import mlflow_server


@pytest.fixture
def old_shop(tmp_path, monkeypatch):
    """The fixture `shop` of tests/registry, on an MLflow 2.17 server."""
    with mlflow_server(environment("mlflow", *OLD_MLFLOW), tmp_path / "mlflow") as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        monkeypatch.setattr("coldchain.builder.run_isolated", build)
        yield Shop(Services())
