"""Auditing revocation statements, and the exports that they disown."""

from collections.abc import Iterator

from coldchain_registry.audit.findings import Finding, Note, Remark
from coldchain_registry.publish.exports import ExportRecord, record_key
from coldchain_registry.publish.registry import Registry
from coldchain_registry.revocation.reading import statement_key, stored_statements


def audit_statements(registry: Registry) -> Iterator[Remark]:
    """A finding for each statement that does not count and was never reviewed, or that counts and is gone."""
    trust, stored = registry.trusted, stored_statements(registry.store)
    counting = {signed.id for signed in trust.statements}
    for key, signed in stored.items():
        if signed is None:
            yield Note(kind="revocation", subject=key, detail="is no revocation statement, and is passed over")
        elif signed.id not in counting:
            detail = (
                f"revokes key {signed.statement.revoked[:16]} in the name of key {signed.signer[:16]}, and does not "
                "count: it is forged, or its signer is untrusted, revoked, or not newer than that key"
            )
            yield (Note if trust.left_out(key, signed.digest) else Finding)(
                kind="revocation", subject=key, detail=detail
            )
    present = {signed.id for signed in stored.values() if signed}
    for signed in trust.statements:
        if signed.id not in present:
            detail = "is pinned in the trusted_keys folder, and is missing from the store. Copy it back"
            yield Finding(kind="revocation", subject=statement_key(signed), detail=detail)


def audit_disowned(registry: Registry, record: ExportRecord, subject: str) -> Remark:
    """An export by a revoked key that does not stay good: a note once a statement lists it as left out."""
    if registry.trusted.left_out(record_key(record.key), record.digest):
        return Note(kind="revocation", subject=subject, detail="was left out when its key was revoked")
    detail = "was signed by a revoked key after its revocation. Run `coldchain keys revoke` again to record that"
    return Finding(kind="revocation", subject=subject, detail=detail)
