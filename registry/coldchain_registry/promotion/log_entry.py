"""One entry of the promotion log, and the signed file that holds it."""

import base64
import json
from typing import Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, ValidationError

from coldchain_registry.bundle import Record
from coldchain_registry.bundle.digests import canonical_json, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.mlflow.entities import Version
from coldchain_registry.promotion.evaluation.figures import Evaluation
from coldchain_registry.signing.keys import Signer, TrustedKeys, is_signed

LOG_FORMAT_VERSION = 1
_PAYLOAD_TYPE = "application/vnd.coldchain.promotion+json"


class SourceVersion(Record):
    """Numbers restart when a model is recreated, so the time of creation is part of a version's identity."""

    number: int
    created_ms: int

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(number=version.number, created_ms=version.created_ms)


class Holder(Record):
    """An export that holds an alias. Its key and bundle identify it; the version is its number at the time."""

    key: str
    bundle: str
    version: int
    source: str
    source_version: SourceVersion | None


class GateResult(Record):
    gate: str
    verdict: Literal["pass", "fail", "waived"]
    detail: str
    waiver: str | None = None
    """Why a gate that failed was waived."""
    evaluation: Evaluation | None = None
    """For the gate of that name: the data's digest, and every figure."""


class Entry(Record):
    format_version: int = LOG_FORMAT_VERSION
    name: str
    sequence: int
    previous: str | None
    """The digest of the entry before this one."""
    time: AwareDatetime
    action: Literal["promote", "rollback"]
    alias: str
    holder: Holder
    previous_holder: Holder | None
    by: str
    approved_by: str | None = None
    reason: str = ""
    gates: list[GateResult] = []
    operation: str | None = None
    """The same on every try of one operation, so that a retry finds its own entry."""
    source_aliases: dict[str, SourceVersion] = {}
    """The source model's aliases at the time. MLflow keeps no history of them, so this shows a later move."""


class Claims(NamedTuple):
    """What a log's file says of itself, before anything is verified. All None if it is no entry."""

    signer: str | None = None
    digest: str | None = None
    previous: str | None = None


def claims_of(content: bytes) -> Claims:
    try:
        document = json.loads(content)
        previous = document["entry"]["previous"]
        return Claims(str(document["key_id"]), json_digest(document["entry"]), (previous and str(previous)) or None)
    except (ValueError, KeyError, TypeError, RecursionError):
        return Claims()


def seal(entry: Entry, signer: Signer) -> bytes:
    body = entry.model_dump(mode="json")
    signature = base64.b64encode(signer.sign(_PAYLOAD_TYPE, canonical_json(body))).decode()
    return _file(body, signer.id, signature)


def unseal(content: bytes, trusted: TrustedKeys) -> tuple[Entry, str]:
    """A verified entry and its digest. The error's message is a clause, such as "was edited"."""
    try:
        document = json.loads(content)
        body, signer, signature = document["entry"], str(document["key_id"]), document["signature"]
        proof = base64.b64decode(signature, validate=True)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise VerificationFailed("was edited: it is not a signed entry") from error
    if signer not in trusted:
        raise VerificationFailed(f"is signed by key {signer[:16]}, which is not trusted")
    if not is_signed(trusted[signer], _PAYLOAD_TYPE, canonical_json(body), proof):
        raise VerificationFailed("was edited: its signature is not valid")
    if content != _file(body, signer, signature):
        raise VerificationFailed("was edited outside its signed part")
    try:
        if body["format_version"] > LOG_FORMAT_VERSION:
            raise UsageError(
                f"The log has format {body['format_version']} and this Coldchain reads {LOG_FORMAT_VERSION}. "
                "Upgrade it."
            )
        return Entry.model_validate(body), json_digest(body)
    except (ValidationError, KeyError, TypeError) as error:
        raise VerificationFailed("is signed, but is not an entry") from error


def _file(body: Any, signer: str, signature: str) -> bytes:
    document = {"entry": body, "key_id": signer, "signature": signature}
    return json.dumps(document, indent=2, sort_keys=True).encode() + b"\n"
