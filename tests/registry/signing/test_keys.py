"""Nothing is written that the store's other readers would not trust."""

import shutil
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.signing.keys import SigningKey
from tests.registry.shop import configure, findings, moves


def stored(shop):
    return sorted(path for path in shop.store.root.rglob("*") if path.is_file())


def as_colleague(shop, patch, trusted=True):
    """The same MLflow and store, from another home."""
    patch.setenv("COLDCHAIN_HOME", "colleague")
    patch.setenv("COLDCHAIN_STORE", shop.services.store_location)
    patch.setenv("MLFLOW_TRACKING_URI", shop.services.tracking.uri)
    if trusted:
        patch.setenv("COLDCHAIN_TRUSTED_KEYS", str(shop.services.trusted_folder))


@pytest.mark.parametrize("trusted", ["named", "copied home", "none"])
@pytest.mark.parametrize("key", ["none", "generated", "configured"])
def test_a_colleague_without_a_trusted_key_writes_nothing(shop, monkeypatch, cli, key, trusted):
    shop.promoted(), shop.promoted()
    configure("[models.m.policy]\nwatch = true")
    source, before = shop.source(), stored(shop)
    with monkeypatch.context() as patch:
        if key == "generated":
            patch.setenv("COLDCHAIN_HOME", "colleague")
            patch.setenv("MLFLOW_TRACKING_URI", shop.services.tracking.uri)
            coldchain.init()
        if key == "configured":
            patch.setenv("COLDCHAIN_SIGNING_KEY_PEM", SigningKey.generate().private_pem.decode())
        if trusted == "copied home":
            shutil.copytree(shop.services.trusted_folder, "colleague/keys/trusted", dirs_exist_ok=True)
        as_colleague(shop, patch, trusted == "named")
        for command in (
            ["promote", "m-frozen", 1, "--alias", "production"],
            ["rollback", "m-frozen", "--alias", "production"],
            ["export", source],
            ["reconcile"],
            ["init"],
        ):
            status, _, error = cli(*command)
            assert status == 2 and ("no signing key" if key == "none" else "is not trusted") in error
        assert Path("colleague/keys/signing.pem").exists() == (key == "generated")
        if trusted != "none":
            assert coldchain.promote("m-frozen", 1, "production", dry_run=True).outcome == "allowed"
    assert stored(shop) == before and findings() == []


def test_a_colleague_whose_key_is_trusted_promotes(shop, monkeypatch):
    shop.promoted(), shop.export()
    (shop.services.trusted_folder / "colleague.pem").write_bytes((key := SigningKey.generate()).public_pem)
    with monkeypatch.context() as patch:
        as_colleague(shop, patch)
        patch.setenv("COLDCHAIN_SIGNING_KEY_PEM", key.private_pem.decode())
        coldchain.promote("m-frozen", 2, "production")
    assert moves()[-1] == ("promote", "production", 2) and findings() == []


def test_the_key_that_began_a_store_need_not_be_listed(s3_shop, monkeypatch):
    s3_shop.promoted()
    Path("trusted").mkdir()
    Path("trusted/partner.pem").write_bytes(SigningKey.generate().public_pem)
    monkeypatch.setenv("COLDCHAIN_TRUSTED_KEYS", "trusted")
    assert s3_shop.promoted().version == 2


def test_a_key_is_generated_only_for_a_new_embedded_store(shop, monkeypatch):
    shop.export()
    (key := shop.services.home / "keys/signing.pem").unlink()
    with pytest.raises(coldchain.UsageError, match="no signing key"):
        coldchain.promote("m-frozen", 1, "production")
    monkeypatch.setenv("COLDCHAIN_STORE", "elsewhere")
    with pytest.raises(coldchain.UsageError, match="no signing key"):
        coldchain.init()
    assert not key.exists()


def test_pull_takes_a_public_key_in_place_of_the_trusted_ones(shop, monkeypatch):
    shop.promoted()
    Path("right.pem").write_bytes(shop.services.signing_key.public_pem)
    Path("wrong.pem").write_bytes(SigningKey.generate().public_pem)
    for trusted in (False, True):
        as_colleague(shop, monkeypatch, trusted)
        for uri in ("models:/m-frozen/1", "models:/m-frozen@production"):
            assert coldchain.pull(uri, "bundle", key="right.pem").signed_by == shop.services.signing_key.id
            with pytest.raises(coldchain.VerificationFailed, match="trusted"):
                coldchain.load(uri, key="wrong.pem")
