"""After a revocation the history stays usable, with the new key alone."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.bundle.digests import folder_digests
from coldchain_registry.signing.keys import SigningKey
from coldchain_registry.signing.statements import SignedStatement, Statement
from coldchain_registry.signing.trust import resolve_trust
from tests.registry.revocation_scene import PRODUCTION, Scene, revoke, served, slot
from tests.registry.shop import findings, moves


@pytest.fixture
def scene(shop, monkeypatch):
    return Scene(shop, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["shop", "s3_shop"])
def test_the_new_key_alone_serves_the_whole_history(place, request, monkeypatch):
    scene = Scene(request.getfixturevalue(place), monkeypatch)
    result = revoke()
    assert (result.outcome, len(result.kept), result.left_out) == ("revoked", 4, [])
    scene.become("new", signs="new")
    assert served() == 2 and findings() == []
    assert coldchain.rollback("m-frozen", "production").version == 1 == served()
    assert scene.shop.promoted().version == 3 == served()
    assert len(moves()) == 4 and findings() == [] and not Path("served/revocations.json").exists()
    assert coldchain.lineage("models:/m/1").exports[0].signed_by == scene.keys["old"].id
    assert scene.states() == {"old": "revoked", "new": "trusted"}


@pytest.mark.slow
def test_a_pulled_bundle_verifies_offline(scene, monkeypatch):
    revoke()
    scene.become()
    digest = coldchain.pull(PRODUCTION, "bundle", key="new.pem").digest
    monkeypatch.setenv("COLDCHAIN_STORE", "no-store")
    assert [coldchain.verify("bundle", key=key).digest for key in ("new.pem", "old.pem")] == [digest] * 2
    with pytest.raises(coldchain.VerificationFailed, match="not trusted"):
        coldchain.verify("bundle", key="third.pem")
    Path("bundle/revocations.json").write_text("anything else")
    with pytest.raises(coldchain.VerificationFailed, match=r"revocations\.json was added"):
        coldchain.verify("bundle", key="old.pem")


@pytest.mark.slow
def test_the_stock_verifier_takes_a_kept_bundle(scene):
    revoke(), served()
    command = "verify key served --signature served/model.sig --public_key old.pem --no-ignore-git-paths"
    ignored = ["--ignore-paths", str(Path("served/revocations.json").resolve())]
    subprocess.run([sys.executable, "-m", "model_signing", *command.split(), *ignored], check=True)


def test_the_commands(scene, cli):
    before = folder_digests(scene.store.root)
    status, output, _ = cli("keys", "revoke", "old.pem", "--reason", "leaked", "--dry-run")
    assert status == 0 and "entry 2 of m-frozen, promote of version 2" in output and "Would revoke" in output
    for wrong, message in [
        (["new.pem"], "cannot revoke itself"),
        (["absent.pem"], "Cannot read the public key"),
        (["0" * 16], "0 keys in the store"),
        (["old.pem", "--since", "soon"], "is not a time"),
        (["old.pem", "--since", "2999-01-01"], "in the future"),
        (["old.pem", "--head", "m-frozen=2"], "is not the head"),
        (["old.pem", "--reason", " "], "cannot be blank"),
    ]:
        status, _, error = cli("keys", "revoke", "--reason", "leaked", *wrong)
        assert status == 2 and message in error
    assert folder_digests(scene.store.root) == before
    runs = [json.loads(cli("keys", "revoke", "old.pem", "--reason", "leaked", "--json")[1]) for _ in range(2)]
    assert [run["outcome"] for run in runs] == ["revoked", "unchanged"]
    after = folder_digests(scene.store.root)
    assert before.items() < after.items() and len(after) == len(before) + 1
    old, new = json.loads(cli("keys", "list", "--json")[1])["keys"]
    assert (old["bundles"], old["entries"], old["revoked_by"], new["statements"]) == (2, 2, new["id"], 1)
    assert "revoked    2 bundles, 2 log entries" in cli("keys", "list")[1]
    scene.become("old", "new", signs="old")
    status, _, error = cli("rollback", "m-frozen", "--alias", "production")
    assert status == 2 and "was revoked" in error


@pytest.mark.slow
def test_the_first_key_may_be_out_of_the_folder_already(scene):
    scene.become("new", signs="new")
    assert len(revoke().kept) == 4 and served() == 2


@pytest.mark.slow
def test_a_second_leak_keeps_the_first_keys_history(scene):
    revoke(), scene.shop.promoted()
    scene.become("new", "third", signs="third")
    revoke("new")
    for listed in (["third"], ["old", "third"], ["old", "new", "third"]):
        scene.become(*listed)
        assert served() == 3 and findings() == []
        assert scene.states() == {"old": "revoked", "new": "revoked", "third": "trusted"}
    coldchain.pull("models:/m-frozen/1", "bundle")
    shutil.rmtree(scene.store.root)
    assert coldchain.verify("bundle", key="third.pem").signed_by == scene.keys["old"].id


@pytest.mark.slow
@pytest.mark.parametrize("named", ["file", "id"])
def test_a_strangers_entry_is_mended(scene, named):
    with scene.thief("stranger"):
        scene.shop.promoted()
    scene.become("old", signs="old")
    with pytest.raises(coldchain.VerificationFailed, match="not trusted"):
        served()
    assert scene.states()["stranger"] == "untrusted"
    result = coldchain.keys_revoke("stranger.pem" if named == "file" else scene.keys["stranger"].id[:16], reason="who?")
    assert result.kept == [] and len(result.left_out) == 2
    scene.become("old", signs="old")
    assert served() == 2 and findings() == [] and scene.store.read(slot(3))
    assert scene.shop.promoted().version == 4 == served()


@pytest.mark.slow
def test_work_that_a_trusted_key_built_on_is_not_dropped_unasked(scene):
    scene.forge(3, "third"), scene.forge(4, "new")
    with pytest.raises(coldchain.UsageError, match="writer of entry 4 of m-frozen trusted it"):
        revoke("third")


@pytest.mark.slow
def test_the_new_keys_entries_outlive_those_between_them(scene):
    since = datetime.now(UTC)
    with scene.thief():
        scene.shop.promoted()
    coldchain.rollback("m-frozen", "production")
    revoke(since=since)
    scene.become("new", signs="new")
    assert [version for *_, version in moves()] == [1, 2, 2] and served() == 2 and findings() == []
    assert coldchain.rollback("m-frozen", "production").version == 1


@pytest.mark.slow
def test_a_later_statement_leaves_out_more_and_brings_nothing_back(scene):
    since = datetime.now(UTC)
    with scene.thief():
        scene.shop.promoted()
    revoke()
    assert served() == 3
    revoke(since=since)
    assert len(revoke().left_out) == 2
    scene.become("new")
    assert served() == 2 and findings() == []


@pytest.mark.slow
def test_a_holder_that_is_left_out_is_a_finding_until_it_is_replaced(scene):
    since = datetime.now(UTC)
    with scene.thief():
        scene.shop.export()
    coldchain.promote("m-frozen", 3, "production")
    revoke(since=since)
    assert ["holds production" in finding for finding in findings()] == [True]
    with pytest.raises(coldchain.VerificationFailed, match="revoked"):
        served()
    coldchain.rollback("m-frozen", "production")
    assert served() == 2 and findings() == []


def test_two_listed_keys_that_each_revoked_another_cost_no_reading_of_the_store():
    keys = [SigningKey.generate() for _ in range(4)]

    def statement(signer, revoked):
        said = Statement(revoked=keys[revoked].id, public_key=None, time=datetime.now(UTC), by="", reason="")
        return SignedStatement.sign(said, keys[signer])

    asked, listed, found = [], {key.id: key.public_pem for key in keys[2:]}, [statement(2, 0), statement(3, 1)]
    trust = resolve_trust(listed, found=found, is_older=lambda *pair: bool(asked.append(pair)))
    assert set(trust.revoked) == {keys[0].id, keys[1].id} and asked == []
    resolve_trust(listed, found=[*found, statement(2, 3)], is_older=lambda *pair: bool(asked.append(pair)))
    assert (keys[2].id, keys[3].id) in asked
