"""The kills, races and tamperings of tests/registry, on PostgreSQL, an MLflow server and SeaweedFS."""

import random
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from coldchain_registry.store import open_store
from coldchain_registry.store.roles import PERMISSIONS
from coldchain_registry.store.s3 import MULTIPART_BYTES
from coldchain_registry.store.s3_permissions import denied_permissions
from tests.registry.audit.test_tampering import *  # noqa: F403
from tests.registry.publish.test_faults import *  # noqa: F403

pytestmark = pytest.mark.integration


def test_one_of_two_racing_multipart_uploads_stands(shop):
    contents = [random.Random(seed).randbytes(MULTIPART_BYTES + 1) for seed in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda content: shop.store.claim("large/file", content), contents)
    assert first == second == shop.store.claim("large/file", contents[0][::-1]) and first in contents
    assert shop.store.unfinished() == []


def test_a_locked_bucket_takes_writes_and_keeps_what_is_deleted(outside):
    store, large = open_store("s3://locked/coldchain"), bytes(MULTIPART_BYTES + 1)
    store.client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    store.client.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)
    for key, content in {"staging/a/small": b"small", "staging/a/large": large}.items():
        assert store.claim(key, content) == store.claim(key, b"second") == content
    store.delete_below("staging")
    assert store.keeps_deleted and list(store.list("staging")) == []
    assert len(store.client.list_object_versions(Bucket="locked")["Versions"]) == 2


def test_trying_every_permission_leaves_nothing(outside):
    store = open_store("s3://coldchain/permissions")
    assert [denied_permissions(store, role) for role in PERMISSIONS] == [[]] * 4
    assert "Contents" not in store.client.list_objects_v2(Bucket="coldchain", Prefix="permissions/")
    assert store.unfinished() == []


def test_the_store_wants_its_login(outside):
    with pytest.raises(ClientError, match="InvalidAccessKeyId"):
        boto3.client("s3", aws_access_key_id="wrong", aws_secret_access_key="wrong").list_objects_v2(Bucket="coldchain")
