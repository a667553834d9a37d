import pytest

from coldchain.workflows.services import Services
from coldchain_registry.signing.keys import SigningKey
from tests.integration.stack import Stack
from tests.registry.shop import Shop, build

KEY = SigningKey.generate()


@pytest.fixture(scope="session")
def stack(request):
    """PostgreSQL, SeaweedFS and the MLflow server. After a failure, their logs and Airflow's are kept."""
    stack = Stack()
    try:
        stack.start_storage()
        yield stack
    finally:
        stack.close(keep_logs=request.session.testsfailed > 0)
        if request.session.testsfailed:
            print(f"The servers' logs are in {stack.folder}")


@pytest.fixture
def outside(stack, monkeypatch):
    """Coldchain as someone outside Airflow has it: MLflow, the store and the public key."""
    for name, value in stack.client_environment().items():
        monkeypatch.setenv(name, value)
    return Services()


@pytest.fixture
def shop(outside, monkeypatch):
    """The fixture of tests/registry on the real servers, with a key and a part of the bucket to itself."""
    monkeypatch.setenv("COLDCHAIN_STORE", "s3://coldchain/custody")
    monkeypatch.delenv("COLDCHAIN_TRUSTED_KEYS")  # Airflow's, for another store
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY_PEM", KEY.private_pem.decode())
    monkeypatch.setattr("coldchain.builder.run_isolated", build)
    return Shop(Services())
