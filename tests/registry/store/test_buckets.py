"""Buckets as AWS runs them: locked, versioned, encrypted, and written to by other tools."""

import base64
import hashlib
import io
import random
from pathlib import Path

import pytest

import coldchain
from coldchain.workflows import handover
from coldchain.workflows.services import Services
from tests.registry.aws import in_front, s3_error
from tests.registry.shop import findings

LARGE = random.Random(0).randbytes(6 << 20)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("coldchain_registry.store.s3.MULTIPART_BYTES", 5 << 20)
    monkeypatch.setattr("coldchain_registry.store.s3.PART_BYTES", 5 << 20)


def test_every_write_and_part_carries_its_md5(s3_services, monkeypatch):
    sent = []

    def locked(request):
        if request.method == "PUT":
            request.environ["wsgi.input"] = io.BytesIO(body := request.get_data())
            sent.append(len(body))
            if request.headers.get("Content-MD5") != base64.b64encode(hashlib.md5(body).digest()).decode():
                return s3_error("InvalidRequest", 400)
        return None

    in_front(monkeypatch, locked)
    for content in (b"", b"small", LARGE):
        s3_services.store.claim(f"a/{len(content)}", content)
        assert s3_services.store.read(f"a/{len(content)}") == content
    assert sent == [0, 5, 5 << 20, 1 << 20]


@pytest.mark.slow
def test_gc_in_a_versioned_bucket_hides_leftovers_and_says_that_they_are_kept(s3_shop, cli):
    store = s3_shop.store
    store.claim("staging/before/file", b"unversioned")
    assert not coldchain.gc(delete=True, grace_hours=0).kept_as_versions
    store.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration={"Status": "Enabled"})
    source = s3_shop.source()
    handover.pull(s3_shop.services, source)
    status, output, _ = cli("gc", "--delete", "--grace-hours", 0)
    assert status == 0 and "lifecycle rule" in output
    assert list(store.list("sources")) == [] and coldchain.gc(grace_hours=0).leftovers == []
    assert store.client.list_object_versions(Bucket=store.bucket, Prefix="coldchain/sources/")["Versions"]
    assert coldchain.export(source).version == 1 and findings() == []  # written again, over the delete markers


def test_the_kms_key_is_named_in_whole_and_multipart_writes(s3_services, monkeypatch):
    monkeypatch.setenv("COLDCHAIN_STORE_KMS_KEY", "alias/store")
    store = Services().store
    for content in (b"small", LARGE):
        store.claim(key := f"a/{len(content)}", content)
        stored = store.client.head_object(**store.address(key))
        assert (stored["ServerSideEncryption"], stored["SSEKMSKeyId"]) == ("aws:kms", "alias/store")
    monkeypatch.delenv("COLDCHAIN_STORE")
    with pytest.raises(coldchain.UsageError, match="is a folder"):
        _ = Services().store


@pytest.mark.parametrize(("code", "status"), [("KMS.ThrottlingException", 5), ("KMS.DisabledException", 2)])
def test_a_failure_of_the_buckets_key_has_its_exit_status(s3_services, monkeypatch, code, status):
    in_front(monkeypatch, lambda _: s3_error(code, 400))
    with pytest.raises(coldchain.ColdchainError, match=code) as error:
        s3_services.store.read("a/file")
    assert error.value.exit_status == status


@pytest.mark.slow
def test_folder_keys_are_not_files_unless_they_hold_something(s3_shop):
    export, store = s3_shop.promoted(), s3_shop.store
    keys = [item["Key"] for item in store.client.list_objects_v2(Bucket=store.bucket)["Contents"]]
    for folder in {"coldchain/staging", *(str(parent) for key in keys for parent in Path(key).parents[:-1])}:
        store.client.put_object(Bucket=store.bucket, Key=f"{folder}/")
    audit = coldchain.audit()
    assert audit.ok and audit.notes == [] and coldchain.gc(delete=True, grace_hours=0).leftovers == []
    assert coldchain.pull("models:/m-frozen@production", "bundle").digest == export.digest
    store.client.put_object(Bucket=store.bucket, Key=f"coldchain/bundles/{export.digest}/graphdef/", Body=b"hidden")
    with pytest.raises(coldchain.VerificationFailed, match="graphdef/ was added"):
        coldchain.pull(export.uri, "bundle")
