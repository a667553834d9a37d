"""A store in an S3 bucket. `If-None-Match` makes create-if-absent atomic."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.store.base import CHUNK_BYTES, MissingObject, Store, StoredObject, safe_relative

# A dead or silent server is reported within 30 seconds.
_CLIENT = Config(connect_timeout=4, read_timeout=12, retries={"mode": "standard", "total_max_attempts": 2})
_CONFLICT_TRIES = 6


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


class S3Store(Store):
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self.bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        try:
            self.client = boto3.session.Session().client("s3", config=_CLIENT)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"The AWS settings for the store {self.location} are wrong: {error}") from error

    def url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def create(self, key: str, content: BinaryIO) -> bool:
        with self._translated(key):
            for attempt in range(_CONFLICT_TRIES):
                content.seek(0)
                try:
                    self.client.put_object(**self._address(key), Body=content, IfNoneMatch="*")
                    return True
                except ClientError as error:
                    if _status(error) == 412:
                        return False
                    if _status(error) != 409:  # 409: another conditional write is under way
                        raise
                time.sleep(0.1 * 2**attempt)
        raise Unavailable(f"{self.url(key)} is being written by others. Try again.")

    def chunks(self, key: str) -> Iterator[bytes]:
        with self._translated(key):
            yield from self.client.get_object(**self._address(key))["Body"].iter_chunks(CHUNK_BYTES)

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with self._translated(prefix):
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=f"{self.prefix}{safe_relative(prefix)}/"):
                for item in page.get("Contents", []):
                    yield StoredObject(item["Key"].removeprefix(self.prefix), item["Size"], item["LastModified"])

    def delete(self, key: str) -> None:
        with self._translated(key):
            self.client.delete_object(**self._address(key))

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + safe_relative(key)}

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code")
            if code == "NoSuchKey":
                raise MissingObject(f"{self.url(key)} is missing from the store.") from error
            if code == "NoSuchBucket":
                raise UsageError(f"The store's bucket {self.bucket!r} does not exist. Create it first.") from error
            if _status(error) >= 500 or _status(error) in (408, 429):
                raise Unavailable(f"The store {self.location} is unavailable: {error}") from error
            raise UsageError(f"The store {self.location} refused a request for {key}: {error}") from error
        except (NoCredentialsError, ParamValidationError) as error:
            raise UsageError(f"Cannot use the store {self.location}: {error}. Check the AWS_* variables.") from error
        except BotoCoreError as error:
            raise Unavailable(f"The store {self.location} is unreachable: {error}") from error
