"""Each attack in the threat model of docs/audit.md. The thief has the old key and writes to the store."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.promotion.log_entry import Entry, seal
from tests.registry.revocation_scene import Scene, revoke, served, slot
from tests.registry.shop import findings, moves

READERS = (["new"], ["old", "new"])


@pytest.fixture
def scene(shop, monkeypatch):
    return Scene(shop, monkeypatch)


def test_signing_after_the_statement(scene):
    revoke()
    with scene.thief():
        scene.shop.promoted(), coldchain.pull("models:/m-frozen/3", "stolen")
    for listed in READERS:
        scene.become(*listed, signs="new")
        coldchain.reconcile()
        assert served() == 2 and len(moves()) == 2
        with pytest.raises(coldchain.VerificationFailed, match="revoked"):
            coldchain.pull("models:/m-frozen/3", "bundle", key="old.pem")
        with pytest.raises(coldchain.VerificationFailed, match="revoked"):
            coldchain.promote("m-frozen", 3, "production")
    assert [finding.partition(":")[0] for finding in findings()] == ["revocation"] * 2
    assert len(revoke().left_out) == 2 and findings() == []
    # The thief's export has taken its source's key, and must not block an honest one.
    export = coldchain.export("models:/m/3")
    assert export.version == 4 and coldchain.export("models:/m/3") == export
    assert coldchain.promote("m-frozen", 4, "production").entry.sequence == 4 and served() == 3
    assert len(coldchain.lineage("models:/m/3").exports) == 1


@pytest.mark.slow
def test_handing_a_bundle_to_an_offline_reader(scene, monkeypatch):
    pinned = revoke().pinned
    served()
    with scene.thief():
        coldchain.pull(scene.shop.export().uri, "stolen")
    shutil.copy("served/revocations.json", "stolen")
    monkeypatch.setenv("COLDCHAIN_STORE", "no-store")
    scene.become("new")
    with pytest.raises(coldchain.VerificationFailed, match="revoked"):
        coldchain.verify("stolen")
    Path("stolen/revocations.json").unlink()
    shutil.copy(pinned, scene.become("old", "new"))
    with pytest.raises(coldchain.VerificationFailed, match="revoked"):
        coldchain.verify("stolen")


@pytest.mark.slow
def test_jamming_the_log_after_the_statement(scene):
    revoke()
    scene.forge(3, previous="0" * 64), scene.forge(6), scene.forge(0), scene.forge(99_999_999)
    scene.forge(4, format_version=2)
    scene.become("old", "new", signs="new")
    assert served() == 2
    assert coldchain.rollback("m-frozen", "production").entry.sequence == 5
    assert coldchain.promote("m-frozen", 2, "production").entry.sequence == 7
    scene.become("new")
    assert served() == 2 and len(moves()) == 4


@pytest.mark.slow
def test_jamming_the_log_before_the_statement(scene):
    scene.forge(3, previous="0" * 64), scene.forge(4), scene.forge(900), scene.forge(5, format_version=2)
    scene.store.claim(slot(6), b"junk"), scene.store.claim(slot(800), b"junk")
    scene.store.claim("revocations/junk.json", b"[")
    scene.store.claim(slot(0), b"junk")
    scene.forge_statement("old", "stranger", format_version=2, heads={"m-frozen": f"1:{'0' * 64}"})
    assert len(revoke().left_out) == 8
    scene.become("new", signs="new")
    assert served() == 2 and findings() == []
    assert coldchain.rollback("m-frozen", "production").entry.sequence == 7


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["since", "heads"])
def test_backdating(scene, limit):
    kept = {"since": datetime.now(UTC), "heads": coldchain.audit().heads}
    scene.forge(3, time=datetime(2001, 1, 1, tzinfo=UTC))
    with scene.thief():
        scene.shop.promoted(), scene.shop.promoted("other")
    result = revoke(**{limit: kept[limit]})
    assert (len(result.kept), len(result.left_out)) == (4, 5)
    scene.become("new")
    assert served() == 2 and scene.shop.aliases("other-frozen") == {} and findings() == []


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_revoking_the_new_key(scene, when):
    if when == "after":
        revoke()
    with scene.thief(), pytest.raises(coldchain.UsageError, match="Only a newer key"):
        revoke("new")
    scene.forge_statement("old", "new")
    # Nor through a key of the thief's own, which is newer than any.
    scene.forge_statement("old", "stranger", statements=[scene.forge_statement("stranger", "new").id])
    assert scene.states()["new"] == "trusted" and any("does not count" in finding for finding in findings())
    revoke()
    for listed in READERS:
        scene.become(*listed)
        assert (scene.states()["old"], scene.states()["new"], served()) == ("revoked", "trusted", 2)


@pytest.mark.slow
def test_widening_the_statement_or_vouching_for_another_key(scene):
    location = Path(revoke().location)
    with scene.thief("stranger"):
        export = scene.shop.export()
    scene.forge_statement("old", "stranger", bundles=[export.digest])
    for listed in READERS:
        scene.become(*listed)
        with pytest.raises(coldchain.VerificationFailed, match="not trusted"):
            coldchain.pull(export.uri, "bundle")
    (document,) = json.loads(location.read_bytes())
    document["statement"]["bundles"].append(export.digest)
    location.write_text(json.dumps([document], indent=2, sort_keys=True) + "\n")
    scene.become("new")
    with pytest.raises(coldchain.VerificationFailed, match="not trusted"):
        served()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["rewritten", "cut short"])
def test_changing_the_kept_history(scene, change):
    revoke()
    scene.forge(2) if change == "rewritten" else scene.store.delete(slot(2))
    scene.shop.client.delete_registered_model_tag("m-frozen", "coldchain.log_head")
    with pytest.raises(coldchain.VerificationFailed, match="cut short or rewritten"):
        moves()


@pytest.mark.slow
def test_rewriting_history_before_the_statement_shows_against_a_kept_head(scene):
    heads = coldchain.audit().heads
    scene.forge(2)
    with pytest.raises(coldchain.VerificationFailed, match="does not hold the head"):
        revoke(heads=heads)


@pytest.mark.slow
def test_voiding_a_good_entry_by_signing_it_again(scene):
    revoke(), coldchain.rollback("m-frozen", "production"), coldchain.promote("m-frozen", 2, "production")
    entry = Entry.model_validate(json.loads(scene.store.read(slot(3)))["entry"])
    scene.shop.overwrite(slot(3), seal(entry, scene.keys["old"]))
    with pytest.raises(coldchain.VerificationFailed, match="does not follow"):
        moves()


@pytest.mark.slow
def test_deleting_the_statement(scene):
    result = revoke()
    Path(result.location).unlink()
    scene.forge(3), scene.forge_statement("old", "new")
    assert served() == 2 and any("missing from the store" in finding for finding in findings())
    with pytest.raises(coldchain.UsageError, match="this store lacks"):
        revoke()
    scene.become("new")
    with pytest.raises(coldchain.VerificationFailed, match="not trusted"):
        served()
