"""SHA-256 digests of files, folders and JSON documents."""

import hashlib
import json
from pathlib import Path

FileDigests = dict[str, str]
"""Digests by relative POSIX path."""


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def folder_digests(folder: Path) -> FileDigests:
    return {
        path.relative_to(folder).as_posix(): file_digest(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }


def canonical_json(document: object) -> bytes:
    """Sorted keys, no spaces, ASCII."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def json_digest(document: object) -> str:
    return hashlib.sha256(canonical_json(document)).hexdigest()


def path_digest(path: Path) -> str:
    """One digest for a file's bytes, or for the names and bytes of all that a folder holds."""
    return json_digest(folder_digests(path)) if path.is_dir() else file_digest(path)


def differences(expected: FileDigests, found: FileDigests) -> list[str]:
    """One line for each file that is changed, missing or added."""
    return [
        f"{name} {'is missing' if name not in found else 'was added' if name not in expected else 'was changed'}"
        for name in sorted(expected.keys() | found.keys())
        if expected.get(name) != found.get(name)
    ]
