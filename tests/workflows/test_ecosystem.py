"""What other tools read in a published bundle."""

import json
from pathlib import Path
from unittest import mock

import yaml
from mlflow.models import Model
from mlflow.pyfunc import backend

import coldchain


def test_the_sources_digest_is_not_called_a_files(shop):
    bundle = coldchain.pull(shop.export().uri, "bundle")
    definition = json.loads(Path("bundle/provenance.json").read_text())["predicate"]["buildDefinition"]
    assert definition["resolvedDependencies"][0]["digest"] == {"coldchainFolderSha256": bundle.manifest.source.digest}


def test_mlflow_finds_a_conda_file_with_the_requirements(shop, monkeypatch):
    coldchain.pull(uri := shop.export().uri, "bundle")
    monkeypatch.setattr(backend, "get_or_create_conda_env", conda := mock.Mock())  # it would download packages
    backend.PyFuncBackend(Model.load("bundle").flavors["python_function"], env_manager="conda").prepare_env("bundle")
    environment = yaml.safe_load(Path(conda.call_args.args[0]).read_text())
    assert environment["dependencies"][-1] == {"pip": Path("bundle/requirements.txt").read_text().split()}
    coldchain.pull(uri, "bundle")  # a folder with that file is still a bundle that may be replaced
