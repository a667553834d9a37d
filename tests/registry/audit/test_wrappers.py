"""Bundles that hold only the network inside a wrapper, and do not say so."""

import coldchain
from coldchain.config.job import toolchain
from coldchain_registry.bundle.digests import json_digest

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


def test_only_a_wrapper_gets_another_key_than_its_source_and_recipe_give(shop):
    for mlmodel, same in ((PLAIN, True), (PICKLED, False)):
        made = export(shop, mlmodel)
        source = coldchain.lineage(made.uri).exports[0].source
        identity = [source.name, source.version, source.created_ms, source.digest]
        key = json_digest({"source": identity, "recipe": {}, "toolchain": toolchain(coldchain.Recipe())})
        assert (made.key == key) == same
