"""A store in an S3 bucket. `If-None-Match` makes create-if-absent atomic."""

import base64
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from coldchain_registry.aws import CLIENT, code_of, is_denied, is_temporary, status_of
from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.store.base import CHUNK_BYTES, MissingObject, S3Access, Store, StoredObject, safe_relative

# Servers differ on the newer checksums. All know Content-MD5, which a bucket with Object Lock requires.
_CLIENT = CLIENT.merge(Config(request_checksum_calculation="when_required"))
_CONFLICT_TRIES = 6
MULTIPART_BYTES = 64 << 20
PART_BYTES = 16 << 20
_MAX_PARTS = 10_000


def _content_md5(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.md5(usedforsecurity=False)
    for chunk in chunks:
        hasher.update(chunk)
    return base64.b64encode(hasher.digest()).decode()


def _client_maker(access: S3Access) -> Callable[..., Any]:
    """Where AWS's own variables name no endpoint, the store is on the S3 server that MLflow is told to use."""
    arguments = {name: value for name, value in access if name not in ("config", "session")}
    if not (access.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")):
        arguments["endpoint_url"] = os.environ.get("MLFLOW_S3_ENDPOINT_URL") or None
    if access.session:
        arguments = {name: value for name, value in arguments.items() if not name.startswith("aws_")}
    return partial((access.session or boto3.session.Session()).client, "s3", **arguments)


class S3Store(Store):
    def __init__(self, location: str, access: S3Access, kms_key: str | None = None, title: str = "store") -> None:
        self.title = title
        self.encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
        self.location = location.rstrip("/")
        self.bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        try:
            self._new_client, self._config = _client_maker(access), _CLIENT.merge(Config(**access.config))
            self.client = self._new_client(config=self._config)
        except (BotoCoreError, ValueError, TypeError) as error:
            raise UsageError(f"The AWS settings for the {self.title} {self.location} are wrong: {error}") from error

    def url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def require_reachable(self) -> None:
        """Ask for an absent key, with a shorter time-out than a transfer has."""
        client = self._new_client(config=self._config.merge(Config(read_timeout=4)))
        with suppress(MissingObject), self.translated("exports/none"):
            client.get_object(**self.address("exports/none"))

    def create(self, key: str, content: BinaryIO) -> bool:
        size = content.seek(0, os.SEEK_END)
        with self.translated(key):
            for attempt in range(_CONFLICT_TRIES):
                content.seek(0)
                try:
                    if size > MULTIPART_BYTES:
                        return self._create_in_parts(key, content, size)
                    md5 = _content_md5(iter(partial(content.read, CHUNK_BYTES), b""))
                    content.seek(0)
                    self.client.put_object(
                        **self.address(key), **self.encryption, Body=content, ContentMD5=md5, IfNoneMatch="*"
                    )
                    return True
                except ClientError as error:
                    if status_of(error) == 412:
                        return False
                    # 409: another conditional write is under way. NoSuchUpload: our resent request found its upload
                    # finished, which the next round sees.
                    if status_of(error) != 409 and code_of(error) != "NoSuchUpload":
                        raise
                time.sleep(0.1 * 2**attempt)
        raise Unavailable(f"{self.url(key)} is being written by others. Try again.")

    def replace(self, key: str, content: bytes) -> None:
        """Overwrite in one step. This is for a model server's configuration, and never for the store."""
        with self.translated(key):
            self.client.put_object(
                **self.address(key), **self.encryption, Body=content, ContentMD5=_content_md5([content])
            )

    def folders(self, prefix: str) -> Sequence[str]:
        """The names of the folders directly below `prefix/`."""
        start = f"{self.prefix}{safe_relative(prefix)}/"
        with self.translated(prefix):
            pages = self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=start, Delimiter="/"
            )
            return [item["Prefix"][len(start) : -1] for page in pages for item in page.get("CommonPrefixes", [])]

    def chunks(self, key: str) -> Iterator[bytes]:
        with self.translated(key):
            yield from self.client.get_object(**self.address(key))["Body"].iter_chunks(CHUNK_BYTES)

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with self.translated(prefix):
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=f"{self.prefix}{safe_relative(prefix)}/"):
                for item in page.get("Contents", []):
                    if item["Size"] or not item["Key"].endswith("/"):  # consoles write an empty key for each folder
                        yield StoredObject(item["Key"].removeprefix(self.prefix), item["Size"], item["LastModified"])

    def delete(self, key: str) -> None:
        """Names no version, so a versioned bucket only hides the object, which Object Lock allows."""
        with self.translated(key):
            self.keeps_deleted |= bool(self.client.delete_object(**self.address(key)).get("DeleteMarker"))

    def unfinished(self) -> Sequence[StoredObject] | None:
        with self.translated(""):
            pages = self.client.get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket, Prefix=self.prefix)
            try:
                uploads = [item for page in pages for item in page.get("Uploads", [])]
            except ClientError as error:
                if is_denied(error):
                    return None
                raise
        now = datetime.now(UTC)  # without a starting time there is no telling that an upload is abandoned
        return [
            StoredObject(item["Key"].removeprefix(self.prefix), 0, item.get("Initiated", now), item["UploadId"])
            for item in uploads
        ]

    def discard(self, stored: StoredObject) -> None:
        if stored.upload is None:
            self.delete(stored.key)
            return
        with self.translated(stored.key):
            self.client.abort_multipart_upload(**self.address(stored.key), UploadId=stored.upload)

    def _create_in_parts(self, key: str, content: BinaryIO, size: int) -> bool:
        """boto3's own multipart transfer cannot be made conditional."""
        address = self.address(key)
        first = self.client.list_objects_v2(Bucket=self.bucket, Prefix=address["Key"], MaxKeys=1).get("Contents", [])
        if any(item["Key"] == address["Key"] for item in first):
            return False
        upload = address | {"UploadId": self.client.create_multipart_upload(**address, **self.encryption)["UploadId"]}
        part_bytes = max(PART_BYTES, math.ceil(size / _MAX_PARTS))
        try:
            parts = []
            for number in range(1, math.ceil(size / part_bytes) + 1):
                part = content.read(part_bytes)
                sent = self.client.upload_part(**upload, PartNumber=number, Body=part, ContentMD5=_content_md5([part]))
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            self.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts}, IfNoneMatch="*")
        except BaseException:
            with suppress(ClientError, BotoCoreError):  # gc takes what this leaves
                self.client.abort_multipart_upload(**upload)
            raise
        return True

    def address(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + safe_relative(key)}

    @contextmanager
    def translated(self, key: str) -> Iterator[None]:
        """Turn boto3's errors into ours."""
        try:
            yield
        except ClientError as error:
            code = code_of(error)
            if code == "NoSuchKey":
                raise MissingObject(f"{self.url(key)} is missing from the {self.title}.") from error
            if code == "NoSuchBucket":
                raise UsageError(
                    f"The {self.title}'s bucket {self.bucket!r} does not exist. Create it first."
                ) from error
            if is_temporary(error):
                raise Unavailable(f"The {self.title} {self.location} is unavailable: {error}") from error
            raise UsageError(f"The {self.title} {self.location} refused a request for {key}: {error}") from error
        except (NoCredentialsError, ParamValidationError) as error:
            raise UsageError(
                f"Cannot use the {self.title} {self.location}: {error}. Check the AWS_* variables."
            ) from error
        except BotoCoreError as error:
            raise Unavailable(f"The {self.title} {self.location} is unreachable: {error}") from error
