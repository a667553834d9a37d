"""A worker's lack of room, or its versions, never become part of a bundle."""

import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import coldchain
from coldchain.config.job import toolchain
from coldchain.workflows import handover
from coldchain.workflows.mlflow_model import write_mlflow_model
from coldchain_registry.bundle import Manifest
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.reconcile.status_tags import export_status
from tests.models import installed
from tests.registry.bundles import write_bundle

ROOM = 8 << 20


@contextmanager
def little_room():
    """The kernel refuses to write a larger file, as it would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_every_command_names_a_full_disk(shop, cli):
    export, source = shop.export(size=ROOM + 1), shop.source(padding=" " * ROOM)
    temporary = f"the temporary folder {tempfile.gettempdir()}: File too large"
    with little_room():
        status, _, error = cli("pull", export.uri, "-o", "bundle")
        assert status == 5 and f"Cannot write to {Path.cwd()}" in error and "File too large" in error
        for command in (["export", source], ["audit"], ["promote", export.name, 1, "--alias", "production"]):
            status, _, error = cli(*command)
            assert status == 5 and temporary in error
        with pytest.raises(coldchain.Unavailable, match=temporary):
            coldchain.load(export.uri)
    assert [path.name for path in Path().iterdir()] == [".coldchain"]
    assert coldchain.export(source).version == 2


def test_a_worker_with_another_toolchain_builds_and_signs_nothing(shop, monkeypatch):
    services = shop.services
    ticket = handover.pull(services, uri := shop.source())
    for stage in ("freeze", "check"):
        with installed(monkeypatch, keras="0.1"), pytest.raises(coldchain.Unavailable, match=r"keras is 0\.1 here"):
            handover.build(services, ticket, stage)
        ticket = handover.build(services, ticket, stage)
    with installed(monkeypatch, coldchain="9"), pytest.raises(coldchain.Unavailable, match="coldchain is 9 here"):
        handover.publish(services, ticket)
    assert export_status(services.tracking.resolve(ModelUri.parse(uri))) is None
    with installed(monkeypatch, tensorflow=None):
        assert handover.publish(services, ticket).version == 1


def test_tensorflow_is_named_as_it_is_installed(shop, monkeypatch, cli):
    with installed(monkeypatch, tensorflow=None, tf_keras=None, tensorflow_cpu="2.22.0"):
        versions = toolchain(coldchain.Recipe())
        assert {item.subject: item.detail for item in coldchain.doctor()}["graphdef"] == "tensorflow-cpu 2.22.0"
    assert not {"tensorflow", "tf-keras"} & versions.keys()
    write_bundle(Path("bundle"), b"", toolchain=versions)
    write_mlflow_model(Path("bundle"), Manifest.read(Path("bundle")))
    assert Path("bundle/requirements.txt").read_text().split() == ["mlflow", "numpy", "tensorflow-cpu==2.22.0"]
    with installed(monkeypatch, tensorflow=None):
        status, _, error = cli("export", shop.source())
    assert status == 2 and "TensorFlow is not installed" in error


def test_a_store_that_cannot_be_listed_is_not_clean(shop, monkeypatch):
    shop.export()
    shutil.rmtree(exports := shop.store.root / "exports")
    exports.symlink_to(exports)  # a loop, since permissions do not stop root
    with pytest.raises(coldchain.Unavailable, match="Cannot list"):
        coldchain.audit()
    monkeypatch.setenv("COLDCHAIN_STORE", "unmounted")
    with pytest.raises(coldchain.UsageError, match="not a folder"):
        coldchain.audit()


def test_a_listing_of_mlflow_that_leaves_a_model_out_is_not_clean(shop, monkeypatch):
    shop.client.set_registered_model_alias(shop.export().name, "production", "1")
    monkeypatch.setattr(type(shop.services.tracking), "names", lambda _: [])
    assert [(item.kind, item.subject) for item in coldchain.audit().findings] == [
        ("version", "MLflow"),
        ("alias", "models:/m-frozen@production"),
    ]
