"""What the clients of S3 and KMS share: their limits, and which of AWS's errors pass with time."""

from botocore.config import Config
from botocore.exceptions import ClientError

CLIENT = Config(connect_timeout=4, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 2})
"""A dead or silent server is reported within 30 seconds."""

# These come with status 400. S3 passes on those of KMS, with `KMS.` in front.
_TEMPORARY = {"ThrottlingException", "KeyUnavailableException", "RequestTimeout", "BadDigest"}


def status_of(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def code_of(error: ClientError) -> str:
    return str(error.response["Error"].get("Code"))


def is_temporary(error: ClientError) -> bool:
    status = status_of(error)
    return status >= 500 or status in (408, 429) or code_of(error).removeprefix("KMS.") in _TEMPORARY


def is_denied(error: ClientError) -> bool:
    """Whether the login is good and lacks a permission."""
    return code_of(error).removeprefix("KMS.") in ("AccessDenied", "AccessDeniedException")
