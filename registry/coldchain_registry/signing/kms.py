"""A signer whose private key never leaves AWS KMS."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from coldchain_registry.aws import CLIENT, code_of, is_temporary
from coldchain_registry.errors import Unavailable, UsageError
from coldchain_registry.signing.keys import Signer

MAX_MESSAGE_BYTES = 4096
"""The most that KMS hashes itself. Of a longer message it is sent the digest, which gives the same signature."""

_URI = re.compile(r"awskms:///(?P<key>arn:[\w-]+:kms:(?P<region>[\w-]+):\d+:(key|alias)/\S+|alias/\S+|[\w-]+)")
_SPECS = ("ECC_NIST_P256", "ECC_NIST_P384", "ECC_NIST_P521")
_RIGHT_KIND = f"Use a key with the usage SIGN_VERIFY and one of the key specs {', '.join(_SPECS)}."
_ADVICE = {
    "AccessDeniedException": "Allow this role kms:GetPublicKey and kms:Sign on the key.",
    "DisabledException": "Enable the key, or name another as signing_key.",
    "KMSInvalidStateException": "The key is not enabled: it may be pending deletion.",
    "NotFoundException": "Check the key's account and region.",
    "InvalidKeyUsageException": _RIGHT_KIND,
    "UnsupportedOperationException": _RIGHT_KIND,
}


class KmsKey(Signer):
    """The key that `awskms:///KEY` names by its ARN, id or alias. Opening it fetches the public key."""

    def __init__(self, uri: str) -> None:
        if not (match := _URI.fullmatch(uri)):
            raise UsageError(f"The signing key {uri!r} is neither a file nor awskms:///ARN, with three slashes.")
        self.uri = uri
        try:
            self.client = boto3.session.Session().client("kms", region_name=match["region"], config=CLIENT)
        except (BotoCoreError, ValueError) as error:
            raise UsageError(f"The AWS settings for the signing key {uri} are wrong: {error}") from error
        with self._translated():
            answer = self.client.get_public_key(KeyId=match["key"])
        usage, spec = answer.get("KeyUsage"), answer.get("KeySpec") or answer.get("CustomerMasterKeySpec")
        usable = usage == "SIGN_VERIFY" and spec in _SPECS
        key = serialization.load_der_public_key(answer["PublicKey"]) if usable else None
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise UsageError(f"The signing key {uri} is {spec}, for {usage}.\n  {_RIGHT_KIND}")
        self._public_key = key
        self._key_id = answer["KeyId"]  # not the alias, which may move to another key before we sign

    @property
    def public_key(self) -> ec.EllipticCurvePublicKey:
        return self._public_key

    def _sign(self, message: bytes, algorithm: hashes.HashAlgorithm) -> bytes:
        whole = len(message) <= MAX_MESSAGE_BYTES
        with self._translated():
            signature: bytes = self.client.sign(
                KeyId=self._key_id,
                Message=message if whole else hashlib.new(algorithm.name, message).digest(),
                MessageType="RAW" if whole else "DIGEST",
                SigningAlgorithm=f"ECDSA_SHA_{algorithm.digest_size * 8}",
            )["Signature"]
        try:  # a bad signature in a log could never be taken out again
            self._public_key.verify(signature, message, ec.ECDSA(algorithm))
        except InvalidSignature:
            raise UsageError(
                f"The KMS at {self.client.meta.endpoint_url} returned a signature that the public key of {self.uri} "
                "does not verify, so it was not used."
            ) from None
        return signature

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if is_temporary(error):
                raise Unavailable(f"KMS is unavailable for the signing key {self.uri}: {error}") from error
            advice = _ADVICE.get(code_of(error), "Check the AWS_* variables.")
            raise UsageError(f"KMS refused the signing key {self.uri}: {error}\n  {advice}") from error
        except (NoCredentialsError, ParamValidationError) as error:
            raise UsageError(f"Cannot use the signing key {self.uri}: {error}. Check the AWS_* variables.") from error
        except BotoCoreError as error:
            raise Unavailable(f"KMS is unreachable for the signing key {self.uri}: {error}") from error
