import json
import shutil
from pathlib import Path

import pytest

import coldchain
from coldchain.workflows import handover
from tests.registry.bundles import write_bundle


def test_a_uri_a_folder_and_a_bare_file_lead_to_the_same_story(shop, cli):
    ticket = handover.pull(shop.services, shop.source(metrics={"accuracy": 0.9}), airflow={"run_id": "nightly"})
    handover.publish(shop.services, handover.build(shop.services, ticket, "freeze"))
    coldchain.promote("m-frozen", 1, "production", reason='say "hi" <b>')
    shop.export()
    coldchain.pull("models:/m-frozen@production", "bundle")
    shutil.copy("bundle/graphdef/model.pb", "found on a phone.bin")

    subjects = ("models:/m-frozen@production", "bundle", "found on a phone.bin")
    (trace,), (folder,), (file,) = (coldchain.lineage(subject).exports for subject in subjects)
    assert trace == folder == file.model_copy(update={"matched": []}) and file.matched == ["graphdef/model.pb"]
    assert (trace.uri, trace.aliases, trace.built.airflow) == (
        "models:/m-frozen/1",
        ["production"],
        {"run_id": "nightly"},
    )
    assert trace.gaps == ["no record of its datasets", "no record of its parameters"]

    tree = cli("lineage", "bundle")[1]
    for fact in ("source: models:/m/1", "git commit: c0ffee", "datasets: (unknown)", "accuracy=0.9", "run_id=nightly"):
        assert fact in tree
    assert json.loads(cli("lineage", "bundle", "--format", "json")[1])["exports"][0]["version"] == 1
    diagram = cli("lineage", "bundle", "--format", "mermaid")[1]
    assert diagram.startswith("flowchart") and "say #34;hi#34; #60;b#62;" in diagram


def test_the_exports_of_a_source_version_or_a_run(shop):
    uri, other = shop.source(), shop.source()
    coldchain.export(uri), coldchain.export(other), coldchain.export(uri, coldchain.Recipe(optimize=False))
    run = shop.client.get_model_version("m", "1").run_id
    for subject in (uri, f"runs:/{run}"):
        assert [trace.version for trace in coldchain.lineage(subject).exports] == [1, 3]
    shop.client.delete_model_version("m", "1")
    assert [trace.version for trace in coldchain.lineage(uri).exports] == [1, 3]
    assert coldchain.lineage(shop.source()).exports == []


def test_what_is_unknown_is_said(shop):
    shop.export()
    Path("stranger.onnx").write_text("?")
    with pytest.raises(coldchain.VerificationFailed, match="No export"):
        coldchain.lineage("stranger.onnx")
    for subject in ("absent.onnx", "runs:/0123", "models:/m/9"):
        with pytest.raises(coldchain.UsageError):
            coldchain.lineage(subject)
    (trace,) = coldchain.lineage(write_bundle(Path("unsigned"))).exports
    assert trace.gaps == ["it is not signed, so nothing vouches for this", "no record of its training run"]


def test_latest_is_the_newest_version_of_a_source_or_an_export(shop):
    shop.export()
    newest = shop.source()
    export = coldchain.export("models:/m/latest")
    assert (export.source, export.version) == (newest, 2)
    assert coldchain.pull("models:/m-frozen@latest", "bundle").digest == export.digest
    assert [item.uri for item in coldchain.lineage("models:/m/Latest").exports] == [export.uri]
    shop.client.create_registered_model("empty")
    with pytest.raises(coldchain.UsageError, match="no version yet"):
        coldchain.export("models:/empty/latest")


def test_a_folder_that_is_no_bundle_is_not_taken_for_a_tampered_one(shop):
    Path("project").mkdir()
    Path("project/link").symlink_to("elsewhere")
    for command in (coldchain.verify, coldchain.lineage):
        with pytest.raises(coldchain.UsageError, match="not a Coldchain bundle"):
            command("project")
