"""The kills, races and tamperings of tests/registry, on PostgreSQL, an MLflow server and SeaweedFS."""

import random
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from coldchain_registry.store.s3 import MULTIPART_BYTES
from tests.registry.audit.test_tampering import *  # noqa: F403
from tests.registry.publish.test_faults import *  # noqa: F403

pytestmark = pytest.mark.integration


def test_one_of_two_racing_multipart_uploads_stands(shop):
    contents = [random.Random(seed).randbytes(MULTIPART_BYTES + 1) for seed in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda content: shop.store.claim("large/file", content), contents)
    assert first == second == shop.store.claim("large/file", contents[0][::-1]) and first in contents
    assert shop.store.unfinished() == []


def test_the_store_wants_its_login(outside):
    with pytest.raises(ClientError, match="InvalidAccessKeyId"):
        boto3.client("s3", aws_access_key_id="wrong", aws_secret_access_key="wrong").list_objects_v2(Bucket="coldchain")
