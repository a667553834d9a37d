"""MLflow's own client for Unity Catalog, with its requests answered from a database. No real one is run."""

import json
import re
from unittest import mock

import pytest
from google.protobuf.json_format import ParseDict
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore

import coldchain
from coldchain.workflows.services import Services
from tests.registry.shop import configure, findings, moves

NAME = "main.ml.churn"


class Catalog(UcModelRegistryStore):
    def __init__(self, database):
        self.database, self.spark = database, None

    def _call_endpoint(self, request, body, **_):
        fields, kind = json.loads(body), request.__name__.removesuffix("Request")
        assert "." not in fields.get("key", "")
        answer = getattr(self, kind, None)
        if answer is None:  # a write, whose fields are named as the database's arguments are
            self.write(re.sub(r"(?<!^)(?=[A-Z])", "_", kind).lower(), **fields)
        return ParseDict(answer(**fields) if answer else {}, self._get_response_from_method(request))

    def write(self, method, **fields):
        if method.startswith("set_") and "key" in fields:
            fields["tag"] = mock.Mock(key=fields.pop("key"), value=fields.pop("value"))
        getattr(self.database, method)(**fields)

    def create_registered_model(self, name, *_, **__):
        return self.database.create_registered_model(name)

    def create_model_version(self, name, source, run_id=None, tags=None, *_, **__):  # the real one uploads the files
        assert not any("." in tag.key for tag in tags)
        return self.database.create_model_version(name, source, run_id, tags)

    def GetRegisteredModel(self, name):
        model = self.database.get_registered_model(name)
        aliases = [{"alias": alias, "version": str(number)} for alias, number in model.aliases.items()]
        return {"registered_model": {"name": name, "aliases": aliases, "tags": _tags(model)}}

    def SearchRegisteredModels(self, max_results):
        return {"registered_models": [{"name": m.name} for m in self.database.search_registered_models()]}

    def GetModelVersion(self, name, version):
        found = self.database.get_model_version(name, version)
        return {"model_version": _version(found) | {"tags": _tags(found)}}

    def SearchModelVersions(self, filter, max_results):
        assert re.fullmatch(r"name='[^']+'", filter)
        return {"model_versions": [_version(found) for found in self.database.search_model_versions(filter)]}


def _tags(entity):
    return [{"key": key, "value": value} for key, value in entity.tags.items()]


def _version(found):
    fields = {name: getattr(found, name) for name in ("name", "source", "run_id", "creation_timestamp")}
    return fields | {"version": str(found.version), "status": "READY"}


@pytest.fixture
def catalog(shop, monkeypatch):
    import mlflow

    database, download = shop.client._get_registry_client().store, mlflow.artifacts.download_artifacts
    shop.source(NAME, alias="champion"), shop.source(NAME)

    def with_a_login(uri, registry_uri, **options):  # the real one asks the catalog for temporary keys
        name, number = uri.removeprefix("models:/").split("/")
        return download(database.get_model_version(name, number).source, **options)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", shop.services.tracking.uri)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    monkeypatch.setattr("mlflow.tracking._model_registry.utils._get_store", lambda *_, **__: Catalog(database))
    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", with_a_login)


@pytest.mark.usefixtures("catalog")
def test_every_call_is_one_that_its_client_accepts():
    configure(
        f'[models."{NAME}".policy]\nwatch = true\naliases.production = {{ follow = "champion", stage = "Production" }}'
    )
    assert isinstance(Services().tracking.client._get_registry_client().store, Catalog)
    first = coldchain.reconcile()
    assert (len(first.exports), first.failures) == (2, [])
    assert coldchain.reconcile().exports == []
    coldchain.promote(f"{NAME}-frozen", 2, "production")
    coldchain.rollback(f"{NAME}-frozen", "production")
    assert [version for _, _, version in moves(f"{NAME}-frozen")] == [1, 2, 1]
    assert coldchain.pull(f"models:/{NAME}-frozen@production", "bundle").manifest.source.version == 1
    assert findings() == []
