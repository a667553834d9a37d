"""OpenSSF Model Signing over every file of a bundle, with keys alone and no network."""

import base64
import hashlib
import json
from pathlib import Path

from coldchain_registry.bundle import REVOCATIONS_FILE, SIGNATURE_FILE, Bundle, Checks, Manifest
from coldchain_registry.bundle.digests import FileDigests, differences, folder_digests, json_digest
from coldchain_registry.errors import UsageError, VerificationFailed, require_no_problems
from coldchain_registry.signing.keys import Signer, is_signed
from coldchain_registry.signing.statements import SignedStatement, parse_statements
from coldchain_registry.signing.trust import Trust

# MLflow adds this two-line note to whatever it downloads by a models:/ URI. Nothing reads it to run the model.
MLFLOW_DOWNLOAD_NOTE = "registered_model_meta"
_IN_TOTO = "application/vnd.in-toto+json"


def sign_bundle(folder: Path, signer: Signer) -> None:
    """Write the signature as a Sigstore bundle. model-signing's own signer takes only a private key in a file."""
    payload = json.dumps(_statement(folder)).encode()
    proof = {"sig": base64.b64encode(signer.sign(_IN_TOTO, payload)).decode(), "keyid": ""}
    document = {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {"publicKey": {"hint": signer.id}, "tlogEntries": []},
        "dsseEnvelope": {"payload": base64.b64encode(payload).decode(), "payloadType": _IN_TOTO, "signatures": [proof]},
    }
    (folder / SIGNATURE_FILE).write_text(json.dumps(document), encoding="utf-8")


def _statement(folder: Path) -> dict[str, object]:
    """The in-toto statement that lists a folder's files, as model-signing hashes them."""
    from model_signing import hashing

    folder = folder.resolve()  # model-signing takes a relative path to ignore as relative to the model
    listing = hashing.Config().set_ignored_paths(paths=[folder / SIGNATURE_FILE], ignore_git_paths=False).hash(folder)
    files = {item.identifier: item.digest for item in listing.resource_descriptors()}
    root = hashlib.sha256(b"".join(digest.digest_value for digest in files.values()))
    resources = [{"name": name, "algorithm": item.algorithm, "digest": item.digest_hex} for name, item in files.items()]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": listing.model_name, "digest": {"sha256": root.hexdigest()}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {"serialization": listing.serialization_type, "resources": resources},
    }


def carried_statements(folder: Path) -> list[SignedStatement]:
    """The revocation statements that `pull` put beside a bundle's files. Each has a signature of its own."""
    file = folder / REVOCATIONS_FILE
    return parse_statements(file.read_bytes()) if file.is_file() else []


def verify_bundle(folder: Path, trusted: Trust, *, allow_unsigned: bool = False) -> Bundle:
    """Check a bundle on disk, naming every file that is not as it should be."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    if not any((folder / name).exists() for name in (Manifest.file_name, SIGNATURE_FILE)):
        raise UsageError(f"{folder} is not a Coldchain bundle: it has no {Manifest.file_name}.")
    if links := [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_symlink()]:
        raise VerificationFailed(f"{folder} holds symbolic links, which no bundle does: {', '.join(links)}.")
    found = folder_digests(folder)
    found.pop(MLFLOW_DOWNLOAD_NOTE, None)
    if carried_statements(folder):
        found.pop(REVOCATIONS_FILE)
    signer = None
    if SIGNATURE_FILE in found:
        signer, signed = signed_files((folder / SIGNATURE_FILE).read_bytes(), trusted, json_digest(found), folder)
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


def signed_files(signature: bytes, trust: Trust, bundle: str, where: object) -> tuple[str, FileDigests]:
    """The trusted key that signed the bundle whose digest is `bundle`, and the digests that it vouches for.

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
    if signer not in (trusted := trust.for_bundle(signer, bundle, where)):
        raise VerificationFailed(
            f"{where} is signed by key {signer[:16]}, which is not trusted.\n"
            "  If you trust its owner, put their public key in the trusted_keys folder, or pass it to verify --key."
        )
    if kind != _IN_TOTO or not is_signed(trusted[signer], _IN_TOTO, payload, proof):
        raise VerificationFailed(f"The signature of {where} is not valid.")
    return signer, files
