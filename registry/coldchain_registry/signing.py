"""OpenSSF Model Signing over every file of a bundle, with keys alone and no network."""

import base64
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coldchain_registry.bundle import SIGNATURE_FILE, Bundle, Checks, Manifest
from coldchain_registry.digests import FileDigests, differences, folder_digests, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed
from coldchain_registry.keys import SigningKey, TrustedKeys

# MLflow adds this two-line note to whatever it downloads by a models:/ URI. Nothing reads it to run the model.
MLFLOW_DOWNLOAD_NOTE = "registered_model_meta"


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
    if links := [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink()]:
        raise VerificationFailed(f"{folder} holds symbolic links, which no bundle does: {', '.join(links)}.")
    found = folder_digests(folder)
    found.pop(MLFLOW_DOWNLOAD_NOTE, None)
    signer = None
    if SIGNATURE_FILE in found:
        signer = _verify_signature(folder.resolve(), found, trusted)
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
    if problems:
        raise VerificationFailed("\n  ".join([f"{folder} is not what passed the check:", *problems]))


def _verify_signature(folder: Path, found: FileDigests, trusted: TrustedKeys) -> str:
    from model_signing import hashing, verifying

    signature = folder / SIGNATURE_FILE
    signer, signed = _claims(signature)
    if signer not in trusted:
        raise VerificationFailed(
            f"{folder} is signed by key {signer[:16]}, which is not trusted.\n"
            "  If you trust its owner, pass their public key with --key or put it in the trusted_keys folder."
        )
    if problems := differences(signed, {name: found[name] for name in found if name != SIGNATURE_FILE}):
        raise VerificationFailed("\n  ".join([f"{folder} is not what was signed:", *problems]))
    files = hashing.Config().set_ignored_paths(paths=[signature, folder / MLFLOW_DOWNLOAD_NOTE], ignore_git_paths=False)
    with _key_file(trusted[signer]) as public_key:
        # A verifier keeps the last signature's ignore list, so each bundle gets a new one.
        verifier = verifying.Config().use_elliptic_key_verifier(public_key=public_key).set_hashing_config(files)
        try:
            verifier.verify(folder, signature)
        except Exception as error:  # model-signing raises whatever its parser or the cipher does
            raise VerificationFailed(f"The signature of {folder} is not valid. {error}".strip()) from error
    return signer


def _claims(signature: Path) -> tuple[str, FileDigests]:
    """The key and the files that a signature names. Nothing here is proven until the signature is verified."""
    try:
        document = json.loads(signature.read_bytes())
        statement = json.loads(base64.b64decode(document["dsseEnvelope"]["payload"]))
        files = {item["name"]: item["digest"] for item in statement["predicate"]["resources"]}
        return str(document["verificationMaterial"]["publicKey"]["hint"]), files
    except (ValueError, KeyError, TypeError) as error:
        raise VerificationFailed(f"{signature} is not a model signature made with a key.") from error


@contextmanager
def _key_file(pem: bytes) -> Iterator[Path]:
    """model-signing reads keys only from files. This one is private to the user and lives for one call."""
    with tempfile.NamedTemporaryFile(suffix=".pem") as file:
        file.write(pem)
        file.flush()
        yield Path(file.name)
