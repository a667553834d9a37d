"""The policies in docs/aws.md are enough for each role's work, and `doctor` misses none of their permissions."""

import json
import re
from pathlib import Path

import boto3
import pytest

import coldchain
from coldchain.workflows import handover
from coldchain.workflows.services import Services
from tests.registry.aws import allowing
from tests.registry.shop import findings

PAGE = (Path(__file__).parents[3] / "docs/aws.md").read_text(encoding="utf-8")
STATEMENTS = {role: json.loads(text) for role, text in re.findall(r"### (\w+)\n\n```json\n(.*?)```", PAGE, re.DOTALL)}


def documented(role):
    roles = {"reader", role, *(["exporter"] if role == "signer" else [])}
    statements = [statement for name in roles for statement in STATEMENTS[name]]
    return {(action, resource) for item in statements for action in item["Action"] for resource in item["Resource"]}


@pytest.fixture
def become(s3_shop, monkeypatch):
    """Take on a role with its documented permissions. Only the signer is told of the key, which is in KMS."""
    key = boto3.session.Session().client("kms").create_key(KeySpec="ECC_NIST_P256", KeyUsage="SIGN_VERIFY")
    monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", uri := f"awskms:///{key['KeyMetadata']['Arn']}")
    Path("trusted").mkdir()
    Path("trusted/kms.pem").write_bytes(Services().signing_key.public_pem)
    monkeypatch.setenv("COLDCHAIN_TRUSTED_KEYS", "trusted")
    grants = allowing(monkeypatch)

    def take(role, without=None):
        monkeypatch.setenv("COLDCHAIN_ROLE", role)
        monkeypatch.setenv("COLDCHAIN_SIGNING_KEY", uri if role == "signer" else "")
        grants.clear()
        grants.update(documented(role) - {without})

    return take


def faults():
    return [item.detail for item in coldchain.doctor() if item.status and item.subject in ("store", "keys")]


def test_audit_needs_no_list_of_uploads_and_gc_does(become):
    become("reader")
    assert findings() == []
    with pytest.raises(coldchain.UsageError, match="s3:ListBucketMultipartUploads"):
        coldchain.gc()


@pytest.mark.slow
def test_each_role_can_do_its_work(s3_shop, become):
    become("exporter")
    ticket = handover.build(Services(), handover.pull(Services(), s3_shop.source()), "freeze")
    handover.pull(Services(), s3_shop.source())
    become("signer")
    export = handover.publish(Services(), ticket)
    coldchain.promote(export.name, export.version, "production")
    become("reader")
    assert coldchain.pull("models:/m-frozen@production", "bundle").digest == export.digest and findings() == []
    become("gc")
    assert len(coldchain.gc(delete=True, grace_hours=0).leftovers) == 2


@pytest.mark.slow
def test_gc_takes_the_uploads_that_doctor_could_not_abort(s3_shop, become):
    become("exporter", without=("s3:AbortMultipartUpload", "arn:aws:s3:::models/coldchain/*"))
    assert "s3:AbortMultipartUpload" in faults()[0]
    become("gc")
    assert len(coldchain.gc(delete=True, grace_hours=0).leftovers) == 4 and s3_shop.store.unfinished() == []


@pytest.mark.parametrize(
    "role", ["reader", *(pytest.param(name, marks=pytest.mark.slow) for name in ("exporter", "signer", "gc"))]
)
def test_doctor_names_each_missing_permission(s3_shop, become, role):
    become(role)
    assert faults() == []
    for action, resource in sorted(documented(role)):
        become(role, without=(action, resource))
        named = (
            action
            if action.startswith("kms")
            else f"{action} on {s3_shop.store.url(resource.partition('/coldchain/')[2] or '*')}"
        )
        assert named in "".join(faults())
