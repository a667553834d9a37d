"""An owner with an old key and a new one, readers who list some keys, and a thief who has the old key and the store."""

from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

import coldchain
from coldchain_registry.promotion.log import examine_log, log_prefix
from coldchain_registry.promotion.log_entry import seal
from coldchain_registry.revocation.reading import statement_key
from coldchain_registry.signing.keys import SigningKey
from coldchain_registry.signing.statements import SignedStatement, Statement, statement_file
from coldchain_registry.signing.trust import Trust

PRODUCTION = "models:/m-frozen@production"


def slot(number):
    return f"{log_prefix('m-frozen')}/{number:08}.json"


class Scene:
    """It starts with versions 1 and 2 promoted by the old key, and the owner signing with the new one."""

    def __init__(self, shop, patch):
        self.shop, self.store, self.patch, self.folders = shop, shop.store, patch, 0
        self.keys = {name: SigningKey.generate() for name in ("old", "new", "third", "stranger")}
        for name, key in self.keys.items():
            Path(f"{name}.pem").write_bytes(key.public_pem)
        patch.setenv("COLDCHAIN_STORE", shop.services.store_location)
        patch.setenv("MLFLOW_TRACKING_URI", shop.services.tracking.uri)
        patch.setenv("COLDCHAIN_HOME", "elsewhere")
        patch.delenv("COLDCHAIN_SIGNING_KEY", raising=False)
        self.become("old", signs="old")
        shop.promoted(), shop.promoted()
        self.become("old", "new", signs="new")

    def become(self, *listed, signs=None, patch=None):
        """Take on a new folder of trusted keys, which has no copy of any statement."""
        patch, self.folders = patch or self.patch, self.folders + 1
        (folder := Path(f"trusted-{self.folders}")).mkdir()
        for name in listed:
            (folder / f"{name}.pem").write_bytes(self.keys[name].public_pem)
        patch.setenv("COLDCHAIN_TRUSTED_KEYS", str(folder))
        patch.delenv("COLDCHAIN_SIGNING_KEY_PEM", raising=False)
        if signs:
            patch.setenv("COLDCHAIN_SIGNING_KEY_PEM", self.keys[signs].private_pem.decode())
        return folder

    @contextmanager
    def thief(self, signs="old"):
        """Coldchain itself, changed to pass over every statement."""
        with pytest.MonkeyPatch.context() as patch:
            self.become(*self.keys, signs=signs, patch=patch)
            patch.setattr("coldchain_registry.revocation.reading.stored_statements", lambda _: {})
            yield

    def forge(self, number, signs="old", **changes):
        """Write an entry that gives production to version 1, and names the entry in the slot before."""
        log, _ = examine_log(self.store, Trust({key.id: key.public_pem for key in self.keys.values()}), "m-frozen")
        changes = {"sequence": number, "previous": log.digests.get(number - 1), "by": "thief"} | changes
        self.shop.overwrite(slot(number), seal(log.entries[0].model_copy(update=changes), self.keys[signs]))

    def forge_statement(self, signs, revoked, **fields):
        key = self.keys[revoked]
        statement = Statement(
            revoked=key.id, public_key=key.public_pem.decode(), time=datetime(2001, 1, 1, tzinfo=UTC), by="", reason=""
        )
        signed = SignedStatement.sign(statement.model_copy(update=fields), self.keys[signs])
        self.store.claim(statement_key(signed), statement_file([signed]))
        return signed

    def states(self):
        names = {key.id: name for name, key in self.keys.items()}
        return {names[key.id]: key.state for key in coldchain.keys_list().keys}


def revoke(name="old", **options):
    return coldchain.keys_revoke(f"{name}.pem", reason="leaked", **options)


def served():
    """The source version of what a reader gets for production."""
    return coldchain.pull(PRODUCTION, "served").manifest.source.version
