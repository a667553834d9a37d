"""SLSA provenance for a bundle, as an in-toto statement."""

import json
from datetime import UTC, datetime
from pathlib import Path

from coldchain_registry.bundle import PROVENANCE_FILE, Manifest, Record
from coldchain_registry.bundle.digests import FileDigests

FOLDER_DIGEST = "coldchainFolderSha256"
"""The name of our digest of a folder. To in-toto, `sha256` is that of one file's bytes."""


class Invocation(Record):
    """The attempt that built a bundle, and the Airflow run if it was part of one."""

    id: str
    started: datetime
    airflow: dict[str, str] = {}


def write_provenance(folder: Path, manifest: Manifest, files: FileDigests, invocation: Invocation) -> None:
    source = manifest.source
    annotations = source.model_dump(mode="json", exclude={"uri", "digest"})
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in files.items()],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:coldchain:export:v1",
                "externalParameters": {"source": source.uri, "recipe": manifest.recipe},
                "internalParameters": {
                    "key": manifest.key,
                    "toolchain": manifest.toolchain,
                    "airflow": invocation.airflow,
                },
                "resolvedDependencies": [
                    {"uri": source.uri, "digest": {FOLDER_DIGEST: source.digest}, "annotations": annotations}
                ],
            },
            "runDetails": {
                "builder": {"id": "urn:coldchain:builder", "version": manifest.toolchain},
                "metadata": {
                    "invocationId": invocation.id,
                    "startedOn": _timestamp(invocation.started),
                    "finishedOn": _timestamp(datetime.now(UTC)),
                },
            },
        },
    }
    (folder / PROVENANCE_FILE).write_text(json.dumps(statement, indent=2) + "\n", encoding="utf-8")


def read_invocation(provenance: bytes) -> Invocation:
    predicate = json.loads(provenance)["predicate"]
    metadata = predicate["runDetails"]["metadata"]
    airflow = predicate["buildDefinition"]["internalParameters"]["airflow"]
    return Invocation(id=metadata["invocationId"], started=metadata["startedOn"], airflow=airflow)


def _timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
