"""Trying a role's permissions in a bucket without creating an object, since a locked bucket would keep it."""

import uuid
from contextlib import suppress

from botocore.exceptions import ClientError

from coldchain_registry.aws import code_of, is_denied
from coldchain_registry.store.roles import PERMISSIONS, PROBE, Permission, Role
from coldchain_registry.store.s3 import S3Store


def denied_permissions(store: S3Store, role: Role) -> list[str]:
    """One line for each permission that the role needs and the bucket refuses, with the server's reason."""
    denied = []
    for permission in PERMISSIONS[role]:
        with store.translated(permission.folder):
            try:
                _try(store, permission)
            except ClientError as error:
                if is_denied(error):
                    place = store.url(f"{permission.folder}/*" if permission.folder else "*")
                    denied.append(f"{permission.action} on {place}: {error.response['Error'].get('Message')}")
                elif code_of(error) not in ("NoSuchKey", "NoSuchUpload"):
                    raise
    return denied


def _try(store: S3Store, permission: Permission) -> None:
    client, everything = store.client, {"Bucket": store.bucket, "Prefix": store.prefix}
    absent = store.address(f"{permission.folder or 'staging'}/{PROBE}{uuid.uuid4().hex}")
    match permission.action:
        case "s3:ListBucket":
            client.list_objects_v2(**everything, MaxKeys=1)
        case "s3:GetObject":
            client.get_object(**_some_record(store) or absent)["Body"].close()
            client.get_object(**absent)  # some ways of granting s3:ListBucket leave an absent key forbidden
        case "s3:PutObject":  # which is what starting an upload needs
            upload = client.create_multipart_upload(**absent, **store.encryption)["UploadId"]
            with suppress(ClientError):  # aborting is tried by itself, and gc takes what this leaves
                client.abort_multipart_upload(**absent, UploadId=upload)
        case "s3:AbortMultipartUpload":
            client.abort_multipart_upload(**absent, UploadId=uuid.uuid4().hex)
        case "s3:DeleteObject":
            client.delete_object(**absent)
        case "s3:ListBucketMultipartUploads":
            client.list_multipart_uploads(**everything, MaxUploads=1)


def _some_record(store: S3Store) -> dict[str, str] | None:
    """The address of an object that exists. Only reading one shows that the role may decrypt it."""
    with suppress(ClientError):  # listing is tried by itself
        page = store.client.list_objects_v2(Bucket=store.bucket, Prefix=f"{store.prefix}exports/", MaxKeys=2)
        for item in page.get("Contents", []):
            if item["Size"]:
                return {"Bucket": store.bucket, "Key": item["Key"]}
    return None
