"""OpenSSF Model Signing over every file of a bundle, with keys alone and no network."""

import base64
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain_registry.bundle import SIGNATURE_FILE, Bundle, Checks, Manifest
from coldchain_registry.bundle.digests import FileDigests, differences, folder_digests, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed, require_no_problems
from coldchain_registry.signing.keys import SigningKey, TrustedKeys, is_signed

# MLflow adds this two-line note to whatever it downloads by a models:/ URI. Nothing reads it to run the model.
MLFLOW_DOWNLOAD_NOTE = "registered_model_meta"
_IN_TOTO = "application/vnd.in-toto+json"


def sign_bundle(folder: Path, key: SigningKey) -> None:
    from model_signing import hashing, signing

    folder = folder.resolve()  # model-signing takes a relative path to ignore as relative to the model
    signature = folder / SIGNATURE_FILE
    files = hashing.Config().set_ignored_paths(paths=[signature], ignore_git_paths=False)
    with _key_file(key.private_pem) as private_key:
        signer = signing.Config().use_elliptic_key_signer(private_key=private_key)
        signer.set_hashing_config(files).sign(folder, signature)


def verify_bundle(folder: Path, trusted: TrustedKeys, *, allow_unsigned: bool = False) -> Bundle:
    """Check a bundle on disk, naming every file that is not as it should be."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    if not any((folder / name).exists() for name in (Manifest.file_name, SIGNATURE_FILE)):
        raise UsageError(f"{folder} is not a Coldchain bundle: it has no {Manifest.file_name}.")
    if links := [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink()]:
        raise VerificationFailed(f"{folder} holds symbolic links, which no bundle does: {', '.join(links)}.")
    found = folder_digests(folder)
    found.pop(MLFLOW_DOWNLOAD_NOTE, None)
    signer = None
    if SIGNATURE_FILE in found:
        signer, signed = signed_files((folder / SIGNATURE_FILE).read_bytes(), trusted, folder)
        problems = differences(signed | {SIGNATURE_FILE: found[SIGNATURE_FILE]}, found)
        require_no_problems(f"{folder} is not what was signed:", problems)
    bundle = Bundle.read(folder, json_digest(found), signer)
    if signer is None and not allow_unsigned:
        raise VerificationFailed(f"{folder} is not signed. Pass --allow-unsigned to check only its digests.")
    require_checked(folder, found)
    return bundle


def require_checked(folder: Path, files: FileDigests) -> None:
    """Refuse a bundle unless its model files are exactly those that passed the equivalence check."""
    checks, variants = Checks.read(folder), Manifest.read(folder).variants
    model_files = {name: digest for name, digest in files.items() if "/" in name and not name.startswith("code/")}
    problems = differences(checks.files, model_files)
    problems += [f"{name} was never checked" for name in variants if name not in checks.variants]
    problems += [f"{name} failed its check" for name, check in checks.variants.items() if check.verdict == "fail"]
    require_no_problems(f"{folder} is not what passed the check:", problems)


def claimed_signer(signature: bytes) -> str:
    """The id of the key that a model signature says it was made with."""
    try:
        return str(json.loads(signature)["verificationMaterial"]["publicKey"]["hint"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise VerificationFailed(f"A {SIGNATURE_FILE} names no key.") from error


def signed_files(signature: bytes, trusted: TrustedKeys, where: object) -> tuple[str, FileDigests]:
    """The trusted key that made a model signature, and the digests that it vouches for.

    model-signing's verifier wants the files on disk and hashes them again. This lets a caller hash them once,
    as they stream from the store.
    """
    try:
        document = json.loads(signature)
        envelope = document["dsseEnvelope"]
        (proof,) = [base64.b64decode(item["sig"], validate=True) for item in envelope["signatures"]]
        payload = base64.b64decode(envelope["payload"], validate=True)
        signer = str(document["verificationMaterial"]["publicKey"]["hint"])
        files = {item["name"]: item["digest"] for item in json.loads(payload)["predicate"]["resources"]}
        kind = envelope["payloadType"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise VerificationFailed(f"The {SIGNATURE_FILE} of {where} is not a signature made with a key.") from error
    if signer not in trusted:
        raise VerificationFailed(
            f"{where} is signed by key {signer[:16]}, which is not trusted.\n"
            "  If you trust its owner, put their public key in the trusted_keys folder, or pass it to verify --key."
        )
    if kind != _IN_TOTO or not is_signed(trusted[signer], _IN_TOTO, payload, proof):
        raise VerificationFailed(f"The signature of {where} is not valid.")
    return signer, files


@contextmanager
def _key_file(pem: bytes) -> Iterator[Path]:
    """model-signing reads keys only from files. This one has no name, so not even a kill leaves it behind."""
    with tempfile.TemporaryFile() as file:
        file.write(pem)
        file.seek(0)
        yield Path(f"/dev/fd/{file.fileno()}")
