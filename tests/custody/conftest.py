import pytest

from tests.custody.shop import Shop, build


@pytest.fixture
def shop(services, monkeypatch):
    monkeypatch.setattr("coldchain.pipeline.run_isolated", build)
    return Shop(services)


@pytest.fixture
def s3_shop(s3_services, monkeypatch):
    monkeypatch.setattr("coldchain.pipeline.run_isolated", build)
    return Shop(s3_services)
