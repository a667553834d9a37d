"""A reader that has verified a head reads only what follows it, and is no easier to fool about the holder."""

import json
from pathlib import Path

import pytest

import coldchain
from coldchain.workflows.services import Services
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion import checkpoints
from coldchain_registry.promotion.aliases import HEAD_TAG, find_record, sync_aliases
from coldchain_registry.promotion.log import read_log
from coldchain_registry.signing.keys import SigningKey
from coldchain_registry.store.folder import FolderStore
from tests.registry.shop import findings

LENGTH = 40


def extend(log, like, signer):
    entry = like.model_copy(update={"sequence": log.next_slot, "previous": log.digests[log.length]})
    return log.append(entry, signer)


@pytest.fixture
def log(shop, monkeypatch, tmp_path):
    """Entry 2 gives staging to version 1, and all from 3 on give production to version 2."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(checkpoints, "_in_memory", {})
    shop.promoted()
    coldchain.promote("m-frozen", 1, "staging")
    shop.promoted()
    log = read_log(shop.store, shop.services.trust(), "m-frozen")
    while log.length < LENGTH:
        extend(log, log.entries[-1], shop.services.signer)
    sync_aliases(shop.services.registry, log, [])
    return log


@pytest.fixture
def resolve(log, monkeypatch):
    """Resolve an alias as a new process would. Returns its version, and the slots that were asked for."""
    slots, real = [], FolderStore.chunks

    def counting(store, key):
        slots.extend([int(Path(key).stem)] if key.startswith("log/") else [])
        return real(store, key)

    def run(alias="production", *, new_process=True):
        registry = Services().registry
        slots.clear()
        if new_process:
            checkpoints._in_memory.clear()
        record = find_record(registry, ModelUri("m-frozen", alias=alias))
        return next(item.holder.version for item in log.entries if item.holder.key == record.key), sorted(slots)

    monkeypatch.setattr(FolderStore, "chunks", counting)
    assert run() == (2, list(range(1, LENGTH + 1)))
    return run


def test_only_the_head_the_aliases_entry_and_what_is_new_are_read(resolve):
    assert resolve() == (2, [40, 41])
    assert resolve("staging") == (1, [2, 40, 41])
    coldchain.promote("m-frozen", 2, "staging")
    coldchain.rollback("m-frozen", "production")
    assert resolve() == (1, [40, 41, 42, 43])
    assert resolve("staging") == (2, [41, 42, 43])
    with pytest.raises(coldchain.UsageError, match="Did you mean 'staging'"):
        resolve("stagin")


@pytest.mark.parametrize(("sequence", "alias"), [(40, "production"), (40, "staging"), (2, "staging"), (41, "staging")])
def test_an_edit_of_what_the_answer_rests_on_is_refused(shop, log, resolve, sequence, alias):
    extend(log, log.entries[-1], shop.services.signer)
    shop.overwrite(log.key(sequence), shop.store.read(log.key(sequence)).replace(b'"reason": ""', b'"reason": "x"'))
    with pytest.raises(coldchain.VerificationFailed, match=f"Entry {sequence} was edited"):
        resolve(alias)


def test_an_edit_of_another_entry_changes_no_answer_and_is_found_by_all_who_read_everything(shop, log, resolve):
    shop.overwrite(log.key(10), b"{}")
    assert resolve()[0] == 2
    assert any("Entry 10 was edited" in finding for finding in findings())
    for command in (lambda: coldchain.history("m-frozen"), lambda: coldchain.promote("m-frozen", 1, "production")):
        with pytest.raises(coldchain.VerificationFailed, match="Entry 10 was edited"):
            command()


def test_a_log_that_was_cut_short_is_refused(shop, log, resolve):
    coldchain.promote("m-frozen", 2, "staging")
    for sequence in (41, 40):
        shop.store.delete(log.key(sequence))
        with pytest.raises(coldchain.VerificationFailed, match=HEAD_TAG):
            resolve()


def test_other_keys_or_a_new_statement_make_it_read_everything(shop, resolve, monkeypatch):
    trusted, old, new = shop.services.trusted_folder, shop.services.signer, SigningKey.generate()
    (trusted / "new.pem").write_bytes(new.public_pem)
    assert len(resolve(new_process=False)[1]) == LENGTH
    Path("new.pem").write_bytes(new.private_pem)
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", "new.pem")
    assert resolve(new_process=False) == (2, [40, 41])
    coldchain.keys_revoke(trusted / f"{old.id[:16]}.pem", reason="retired")
    assert [len(resolve(new_process=False)[1]) for _ in range(2)] == [LENGTH, 2]


def test_a_damaged_or_forged_checkpoint_and_a_cache_that_cannot_be_written(log, resolve, monkeypatch):
    (file,) = Path("cache").rglob("*.json")
    for content in ("", '{"aliases": {}}', json.dumps({"aliases": {"production": [1, "0" * 64]}})):
        file.write_text(content)
        version, slots = resolve()
        assert version == 2 and len(slots) >= LENGTH
    file.write_text(json.dumps({"aliases": {"production": [1, log.digests[1]], "staging": [40, log.digests[40]]}}))
    assert resolve()[0] == 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(file.absolute()))
    assert len(resolve()[1]) == LENGTH and resolve(new_process=False) == (2, [40, 41])
