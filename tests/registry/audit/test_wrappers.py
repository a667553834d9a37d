"""Bundles that hold only the network inside a wrapper, and do not say so."""

import coldchain
from tests.models import installed

PICKLED = "flavors: {python_function: {loader_module: mlflow.pyfunc.model, python_model: python_model.pkl}}"
PLAIN = "flavors: {python_function: {loader_module: mlflow.tensorflow}, tensorflow: {}}"


def export(shop, mlmodel):
    uri = shop.source()
    shop.client.log_text(shop.services.tracking.versions("m")[-1].run_id, mlmodel, "model/MLmodel")
    return coldchain.export(uri)


def pointed_out():
    audit = coldchain.audit()
    return [[item.subject for item in items if item.kind == "wrapper"] for items in (audit.findings, audit.notes)]


def test_the_audit_fails_until_a_newer_export_takes_its_place(shop):
    old = export(shop, PICKLED)
    assert pointed_out() == [[old.uri], []]
    assert "a pickled PythonModel" in coldchain.audit().findings[0].detail
    coldchain.promote(old.name, old.version, "production")
    new = export(shop, PLAIN)
    assert pointed_out() == [[old.uri], []]
    coldchain.promote(new.name, new.version, "production")
    assert pointed_out() == [[], [old.uri]] and coldchain.audit().ok


def test_the_export_of_an_earlier_release_is_not_reused(shop, monkeypatch):
    with installed(monkeypatch, coldchain="0.0.1"):
        old = export(shop, PICKLED)
    assert coldchain.export(old.source).key != old.key
