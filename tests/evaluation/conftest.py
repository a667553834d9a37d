import pytest

from tests.evaluation.linear import Models, run


@pytest.fixture
def models(shop, monkeypatch):
    monkeypatch.setattr("coldchain.builder.run_isolated", run)
    return Models(shop)
