import io
import random
from pathlib import Path

import pytest

from coldchain_registry import VerificationFailed
from coldchain_registry.bundle.digests import folder_digests


@pytest.fixture(params=["services", "s3_services"])
def store(request):
    return request.getfixturevalue(request.param).store


def test_the_first_write_stands(store):
    assert store.create("a/é b", io.BytesIO(b"first"))
    assert not store.create("a/é b", io.BytesIO(b"second"))
    assert store.claim("a/é b", b"third") == b"first"
    assert store.read("a/other") is None
    assert [(item.key, item.size) for item in store.list("a")] == [("a/é b", 5)]


def test_transfers_are_verified(store):
    Path("up/sub").mkdir(parents=True)
    Path("up/sub/file").write_text("content")
    files = folder_digests(Path("up"))
    store.upload("good", Path("up"), files)
    store.download("good", Path("down"), files)
    assert folder_digests(Path("down")) == files
    store.claim("taken/sub/file", b"squatter")
    with pytest.raises(VerificationFailed):
        store.upload("taken", Path("up"), files)
    with pytest.raises(VerificationFailed):
        store.download("taken", Path("down"), files)


@pytest.mark.parametrize("name", ["../out", "/etc/out", "a/../../out", "a\\b"])
def test_a_name_cannot_leave_its_folder(store, name):
    with pytest.raises(VerificationFailed, match="outside"):
        store.download("prefix", Path("down"), {name: "0" * 64})


@pytest.mark.parametrize("size", [10, 11 << 20], ids=["whole", "in parts"])
def test_a_resent_write_to_s3_finds_its_own_bytes(s3_services, monkeypatch, size):
    monkeypatch.setattr("coldchain_registry.store.s3.MULTIPART_BYTES", 100)
    monkeypatch.setattr("coldchain_registry.store.s3.PART_BYTES", 5 << 20)
    store, sent = s3_services.store, []

    def lose_the_first_answer(attempts, operation, **_):
        sent.append(operation.name)
        return 0 if attempts == 1 and operation.name in ("PutObject", "CompleteMultipartUpload") else None

    store.client.meta.events.register_first("needs-retry.s3", lose_the_first_answer)
    content = random.Random(0).randbytes(size)
    assert store.claim("a/file", content) == content
    assert (sent.count("PutObject"), sent.count("UploadPart")) == ((2, 0) if size == 10 else (0, 3))
    assert store.claim("a/file", content[::-1]) == content
    assert store.unfinished() == []
