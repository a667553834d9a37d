"""The permissions in S3 that each role needs, and no more."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["reader", "exporter", "signer", "gc"]
Action = Literal[
    "s3:ListBucket",
    "s3:GetObject",
    "s3:PutObject",
    "s3:AbortMultipartUpload",
    "s3:DeleteObject",
    "s3:ListBucketMultipartUploads",
]

PROBE = "doctor-"
"""How the name of what is written only to try a permission starts."""


@dataclass(frozen=True)
class Permission:
    action: Action
    folder: str = ""
    """Where in the store it is needed. Empty for everywhere."""


def _writing(*folders: str) -> tuple[Permission, ...]:
    return tuple(Permission("s3:PutObject", folder) for folder in folders)


_READER = (Permission("s3:ListBucket"), Permission("s3:GetObject"))
_EXPORTER = (
    *_READER,
    *_writing("staging", "sources", "watches", "audits"),
    Permission("s3:AbortMultipartUpload"),
    Permission("s3:DeleteObject", "staging"),
)
PERMISSIONS: dict[Role, tuple[Permission, ...]] = {
    "reader": _READER,
    "exporter": _EXPORTER,
    "signer": (*_EXPORTER, *_writing("bundles", "exports", "log", "revocations", "deployments")),
    "gc": (
        *_READER,
        Permission("s3:ListBucketMultipartUploads"),
        Permission("s3:AbortMultipartUpload"),
        *(Permission("s3:DeleteObject", folder) for folder in ("staging", "bundles", "sources")),
    ),
}
