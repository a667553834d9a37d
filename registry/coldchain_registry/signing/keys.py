"""Signers, the one that holds its key in memory, and the public keys that the operator trusts."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from coldchain_registry.errors import UsageError

_HASHES: dict[str, hashes.HashAlgorithm] = {
    "secp256r1": hashes.SHA256(),
    "secp384r1": hashes.SHA384(),
    "secp521r1": hashes.SHA512(),
}

TrustedKeys = dict[str, bytes]
"""Public keys as PEM, by key id."""


def key_id(public_pem: bytes) -> str:
    """The hint that model-signing writes into a signature: the SHA-256 of the public PEM."""
    return hashlib.sha256(public_pem).hexdigest()


def _public_pem(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


class Signer(ABC):
    """What signs bundles, log entries and statements, wherever its private key is."""

    @property
    @abstractmethod
    def public_key(self) -> ec.EllipticCurvePublicKey: ...

    @abstractmethod
    def _sign(self, message: bytes, algorithm: hashes.HashAlgorithm) -> bytes:
        """The ECDSA signature of the message's hash, in DER form."""

    @property
    def public_pem(self) -> bytes:
        return _public_pem(self.public_key)

    @property
    def id(self) -> str:
        return key_id(self.public_pem)

    def sign(self, kind: str, payload: bytes) -> bytes:
        """A signature that `is_signed` accepts for this kind and payload alone."""
        return self._sign(_envelope(kind, payload), _HASHES[self.public_key.curve.name])


@dataclass(frozen=True)
class SigningKey(Signer):
    private: ec.EllipticCurvePrivateKey = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(ec.generate_private_key(ec.SECP256R1()))

    @classmethod
    def from_pem(cls, pem: bytes, origin: str) -> Self:
        try:
            key = serialization.load_pem_private_key(pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise UsageError(f"{origin} is not an unencrypted private key in PEM form.") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name not in _HASHES:
            raise UsageError(f"{origin} is not an elliptic-curve key on P-256, P-384 or P-521.")
        return cls(key)

    @property
    def private_pem(self) -> bytes:
        return self.private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    @property
    def public_key(self) -> ec.EllipticCurvePublicKey:
        return self.private.public_key()

    def _sign(self, message: bytes, algorithm: hashes.HashAlgorithm) -> bytes:
        return self.private.sign(message, ec.ECDSA(algorithm))


def is_signed(public_pem: bytes, kind: str, payload: bytes, signature: bytes) -> bool:
    key = serialization.load_pem_public_key(public_pem)
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
        return False
    try:
        key.verify(signature, _envelope(kind, payload), ec.ECDSA(_HASHES[key.curve.name]))
    except InvalidSignature:
        return False
    return True


def _envelope(kind: str, payload: bytes) -> bytes:
    """What DSSE signs. It names the payload's kind, so that no signature can pass for one of another kind."""
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind.encode(), len(payload), payload)


def read_public_keys(paths: Iterable[Path]) -> TrustedKeys:
    trusted = {}
    for path in paths:
        try:
            pem = _public_pem(serialization.load_pem_public_key(path.read_bytes()))
        except OSError as error:
            raise UsageError(f"Cannot read the public key {path}: {error.strerror}.") from error
        except (ValueError, UnsupportedAlgorithm) as error:
            raise UsageError(f"{path} is not a public key in PEM form.") from error
        trusted[key_id(pem)] = pem
    return trusted
