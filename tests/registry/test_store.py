import io
from pathlib import Path

import pytest

from coldchain_registry import VerificationFailed
from coldchain_registry.digests import folder_digests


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
