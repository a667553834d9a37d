"""A revocation statement: which key is revoked, what of its work stays good, and the signed file that says so."""

import base64
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import AwareDatetime

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import canonical_json, json_digest
from coldchain_registry.signing.keys import Signer, is_signed, key_id

STATEMENT_FORMAT_VERSION = 1
_PAYLOAD_TYPE = "application/vnd.coldchain.revocation+json"
_MALFORMED = (ValueError, KeyError, TypeError, RecursionError)


class Statement(Record):
    format_version: int = STATEMENT_FORMAT_VERSION
    """A later format only adds fields. Refusing an unknown one would let a thief stop every reader."""
    revoked: str
    """The id of the revoked key."""
    public_key: str | None
    """Its PEM, by which a reader that never had it verifies what stays good. None if nothing does."""
    time: AwareDatetime
    by: str
    reason: str
    since: AwareDatetime | None = None
    heads: dict[str, str] = {}
    """By model, the key's last log entry that stays good, as `SEQUENCE:DIGEST`."""
    bundles: list[str] = []
    """The digests of its bundles that stay good."""
    statements: list[str] = []
    """The ids of its own statements, about earlier keys, that stay good."""
    void: dict[str, str] = {}
    """What was seen and left out, by its key in the store: the digest of a log's file, or of an export's bundle."""

    @property
    def public_pem(self) -> bytes | None:
        pem = self.public_key.encode(errors="replace") if self.public_key else None
        return pem if pem and key_id(pem) == self.revoked else None


@dataclass(frozen=True)
class SignedStatement:
    """A statement as it is stored. Nothing has verified it yet."""

    statement: Statement
    signer: str
    body: Any
    signature: bytes

    @classmethod
    def sign(cls, statement: Statement, signer: Signer) -> Self:
        body = statement.model_dump(mode="json")
        return cls(statement, signer.id, body, signer.sign(_PAYLOAD_TYPE, canonical_json(body)))

    @property
    def digest(self) -> str:
        """It covers the signature, so nobody can foresee a statement's name in the store and take it first."""
        return hashlib.sha256(statement_file([self])).hexdigest()

    @cached_property
    def id(self) -> str:
        """The same for every valid signature of one statement, of which anyone can derive a second from the first."""
        return json_digest([self.signer, self.body])

    def is_signed_by(self, public_pem: bytes) -> bool:
        return is_signed(public_pem, _PAYLOAD_TYPE, canonical_json(self.body), self.signature)


def statement_file(statements: Iterable[SignedStatement]) -> bytes:
    documents = [
        {"statement": item.body, "key_id": item.signer, "signature": base64.b64encode(item.signature).decode()}
        for item in statements
    ]
    return json.dumps(documents, indent=2, sort_keys=True).encode() + b"\n"


def parse_statements(content: bytes) -> list[SignedStatement]:
    """The statements in a file. There are none unless it is exactly what `statement_file` writes."""
    try:
        statements = [
            SignedStatement(
                Statement.model_validate(item["statement"]),
                str(item["key_id"]),
                item["statement"],
                base64.b64decode(item["signature"], validate=True),
            )
            for item in json.loads(content)
        ]
        return statements if statement_file(statements) == content else []
    except _MALFORMED:
        return []
