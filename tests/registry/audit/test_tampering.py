"""Each kind of tampering is found, and no note is taken for one. tests/integration runs these again on real servers."""

import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

import coldchain
from coldchain_registry.promotion.aliases import HEAD_TAG
from coldchain_registry.promotion.log import log_prefix
from coldchain_registry.publish.exports import ExportRecord, read_record
from coldchain_registry.signing.keys import SigningKey
from tests.registry.shop import findings


@pytest.fixture
def model(shop):
    """Two exports, promoted in turn."""
    source = f"t{uuid.uuid4().hex[:8]}"
    records = [read_record(shop.store, shop.promoted(source).key) for _ in range(2)]
    name = f"{source}-frozen"
    entries = [f"{log_prefix(name)}/{number:08}.json" for number in (1, 2)]
    return SimpleNamespace(source=source, name=name, records=records, entries=entries)


def refuses_to_pull(uri, match):
    with pytest.raises(coldchain.VerificationFailed, match=match):
        coldchain.pull(uri, "bundle")
    assert not Path("bundle").exists()


def test_every_changed_missing_and_added_file(shop, model, cli):
    assert cli("audit", model.name)[0] == 0
    first, second = model.records
    shop.overwrite(f"{first.prefix}/graphdef/model.pb", b"other")
    shop.store.claim(f"{first.prefix}/extra.py", b"")
    shop.store.delete(f"{second.prefix}/report.html")
    shop.overwrite(f"{second.prefix}/model.sig", b"{}")
    status, output, _ = cli("audit", model.name)
    assert status == 4
    for line in ("1: graphdef/model.pb was changed", "1: extra.py was added", "2: report.html is missing"):
        assert f"models:/{model.name}/{line}" in output
    assert f"signature: models:/{model.name}/2: model.sig was changed" in findings(model.name)
    refuses_to_pull(f"models:/{model.name}/1", "extra.py was added")
    with pytest.raises(coldchain.VerificationFailed, match=r"model\.pb was changed"):
        coldchain.rollback(model.name, "production")
    with pytest.raises(coldchain.VerificationFailed, match=r"model\.pb was changed"):
        coldchain.promote(model.name, 1, "staging")
    assert shop.aliases(model.name) == {"production": 2}


def test_an_untrusted_signer(shop, model, monkeypatch):
    with monkeypatch.context() as patch:
        Path("theirs").mkdir()
        Path("theirs/key.pem").write_bytes((key := SigningKey.generate()).public_pem)
        patch.setenv("COLDCHAIN_TRUSTED_KEYS", "theirs")
        patch.setenv("COLDCHAIN_SIGNING_KEY_PEM", key.private_pem.decode())
        shop.export(model.source)
    (finding,) = findings(model.name)
    assert finding.startswith(f"signature: models:/{model.name}/3") and "not trusted" in finding
    refuses_to_pull(f"models:/{model.name}/3", "not trusted")


def test_a_validly_signed_bundle_in_anothers_place(shop, model):
    first, second = model.records
    forged = ExportRecord(key=second.key, name=second.name, files=first.files)
    shop.overwrite(f"exports/{second.key}", forged.model_dump_json().encode())
    shop.client.set_model_version_tag(model.name, "2", "coldchain.bundle", first.digest)
    assert any("validly signed, but as export" in finding for finding in findings(model.name))
    refuses_to_pull(f"models:/{model.name}/2", "disagree")
    refuses_to_pull(f"models:/{model.name}@production", "no longer has bundle")


def test_a_record_cannot_make_pull_write_outside_its_folder(shop, model):
    first = model.records[0]
    forged = ExportRecord(key=first.key, name=first.name, files=first.files | {"../escaped": first.files["MLmodel"]})
    for name in first.files:
        shop.store.claim(f"{forged.prefix}/{name}", shop.store.read(f"{first.prefix}/{name}"))
    shop.overwrite(f"exports/{first.key}", forged.model_dump_json().encode())
    tags = {"coldchain.key": forged.key, "coldchain.bundle": forged.digest}
    shop.client.create_model_version(model.name, f"s3://elsewhere/{forged.prefix}", tags=tags)
    refuses_to_pull(f"models:/{model.name}/3", "escaped was added")
    assert not list(Path.cwd().rglob("escaped"))


def test_an_overwritten_source_is_a_finding_and_a_deleted_one_a_note(shop, model):
    shop.write_source(shop.client.get_model_version(model.source, "2").run_id, {"other": "weights"})
    shop.client.delete_model_version(model.source, "1")
    audit = coldchain.audit(model.name)
    assert [(item.subject, item.detail) for item in audit.findings] == [
        (f"models:/{model.source}/2", "was overwritten in MLflow after its export: spec.json was changed")
    ]
    assert [item.subject for item in audit.notes] == [f"models:/{model.source}/1"]


def test_an_alias_moved_by_hand_delivers_nothing(shop, model):
    shop.client.set_registered_model_alias(model.name, "production", "1")
    shop.client.set_registered_model_alias(model.name, "canary", "1")
    assert [finding.split(": ")[:3] for finding in findings(model.name)] == [
        ["alias", f"models:/{model.name}@{alias}", "was moved by hand"] for alias in ("canary", "production")
    ]
    refuses_to_pull(f"models:/{model.name}@production", "The log says .* version 2")
    refuses_to_pull(f"models:/{model.name}@canary", "never promoted")


def test_an_edited_reordered_or_removed_entry(shop, model):
    first, second = map(shop.store.read, model.entries)
    edited = json.loads(first)
    edited["entry"]["by"] = "someone else"
    shop.overwrite(model.entries[0], json.dumps(edited).encode())
    assert findings(model.name) == [f"log: log of {model.name}: Entry 1 was edited: its signature is not valid."]
    refuses_to_pull(f"models:/{model.name}@production", "cannot be trusted")

    shop.overwrite(model.entries[0], second)
    shop.overwrite(model.entries[1], first)
    assert sum("out of place" in finding for finding in findings(model.name)) == 2

    shop.store.delete(model.entries[0])
    shop.overwrite(model.entries[1], second)
    assert findings(model.name) == [f"log: log of {model.name}: Entry 1 was removed."]


def test_a_truncated_log(shop, model, cli):
    head = coldchain.audit(model.name).heads[model.name]
    assert cli("audit", model.name, "--head", head)[0] == 0
    shop.store.delete(model.entries[1])
    shop.client.set_registered_model_alias(model.name, "production", "1")
    assert "MLflow has seen entry 2:" in findings(model.name)[0]

    shop.client.delete_registered_model_tag(model.name, HEAD_TAG)  # now only a head kept elsewhere can tell
    assert findings(model.name) == []
    status, output, _ = cli("audit", model.name, "--head", head)
    assert status == 4 and "cut short or rewritten" in output


def test_a_version_without_a_bundle(shop, model):
    shop.client.create_model_version(model.name, "s3://elsewhere/model")
    shop.store.delete(f"exports/{model.records[0].key}")
    subjects = [finding.split(": ")[1] for finding in findings(model.name) if "has no bundle" in finding]
    assert subjects == [f"models:/{model.name}/1", f"models:/{model.name}/3"]
    with pytest.raises(coldchain.VerificationFailed, match="has no bundle"):
        coldchain.promote(model.name, 3, "production")


def test_names_and_reasons_stay_text(shop):
    names = ['it\'s "a" b', 'it\'s_"a"_b', "a..b..", "modèle 日本語 100%", "x' OR name LIKE '%", "a\\b&c=d#e?"]
    reason = "'; DROP TABLE -- ../../é\n\x1b[2J {{ 1 + 1 }}"
    for name in names:
        export = shop.export(name)
        coldchain.promote(export.name, 1, "production", reason=reason)
    for name in names:
        assert shop.versions(f"{name}-frozen") == [1]
        assert [entry.reason for entry in coldchain.history(f"{name}-frozen").entries] == [reason]
        assert coldchain.pull(f"models:/{name}-frozen@production", "bundle").manifest.source.name == name
        assert findings(f"{name}-frozen") == []
    assert all(item.key.count("/") == 2 for item in shop.store.list("log"))
