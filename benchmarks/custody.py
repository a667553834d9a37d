"""Custody of large files: memory and audit time on PostgreSQL, an MLflow server and SeaweedFS; and outages.

The model files are random bytes, since custody never opens one. It needs 8 GB of disk.
"""

import hashlib
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import Any

import boto3

import coldchain
from coldchain.config.job import Work
from coldchain.workflows import pipeline
from coldchain.workflows.services import Services
from coldchain_registry.bundle import Checks, VariantCheck
from coldchain_registry.bundle.digests import file_digest, folder_digests
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.mlflow.runs import transferring
from tests.integration.stack import Stack
from tests.registry.bundles import write_bundle

ROUNDS = 3


def write_noise(file: Path, megabytes: int) -> None:
    with file.open("wb") as stream:
        for _ in range(megabytes):
            stream.write(os.urandom(1 << 20))


def register(name: str, megabytes: int) -> None:
    tracking = Services().tracking
    run = tracking.client.create_run(tracking.experiment("benchmark")).info
    write_noise(Path("weights"), megabytes)
    with transferring():
        tracking.client.log_artifact(run.run_id, "weights", "model")
    tracking.client.create_registered_model(name)
    tracking.client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id)


def publish(name: str, megabytes: int) -> None:
    """The pull and publish stages, around a bundle as large as its source."""
    services = Services()
    with tempfile.TemporaryDirectory() as folder:
        work = Work(Path(folder))
        job = pipeline.pull(services, work, ModelUri(name, 1))
        model = write_bundle(work.bundle, name=job.name, key=job.key, source=job.source) / "graphdef/model.pb"
        write_noise(model, megabytes)
        check = VariantCheck(verdict="pass", outputs={}, files={"graphdef/model.pb": file_digest(model)})
        Checks(verdict="pass", probes={}, variants={"graphdef": check}).write(work.bundle)
        pipeline.publish(services, work)


def audit(name: str, _: int) -> None:
    result = coldchain.audit(f"{name}-frozen")
    assert result.ok and result.bundles == 1, result


def download_and_hash(name: str, _: int) -> None:
    """What an audit reads, with plain boto3 and MLflow: the bundle, the store's copy of the source, and MLflow's."""
    import mlflow

    client = boto3.client("s3")
    for item in client.list_objects_v2(Bucket="coldchain", Prefix=f"{name}/")["Contents"]:
        hashlib.file_digest(client.get_object(Bucket="coldchain", Key=item["Key"])["Body"], "sha256")
    with tempfile.TemporaryDirectory() as folder, transferring():
        folder_digests(Path(mlflow.artifacts.download_artifacts(f"models:/{name}/1", dst_path=folder)))


def _measured(work: Callable[[str, int], None], name: str, megabytes: int) -> tuple[float, float]:
    _ = Services().registry  # imports are not timed
    started = time.perf_counter()
    work(name, megabytes)
    seconds = time.perf_counter() - started
    # Unlike getrusage, this does not count what the parent held when it started us.
    (peak,) = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")]
    return seconds, int(peak.split()[1]) / 1024


def measured(work: Callable[[str, int], None], name: str, megabytes: int) -> tuple[float, float]:
    """Seconds and peak MiB, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, name, megabytes).result()


def large_files() -> None:
    print("| source and bundle, each | publish, peak | audit, peak | audit | download and hash | ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for megabytes in (1, 1024):
        name = f"size{megabytes}"
        os.environ["COLDCHAIN_STORE"] = f"s3://coldchain/{name}"
        register(name, megabytes)
        _, publish_peak = measured(publish, name, megabytes)
        rounds = [[measured(work, name, megabytes) for work in (audit, download_and_hash)] for _ in range(ROUNDS)]
        ours, plain = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
        peaks = f"{publish_peak:.0f} MiB | {max(pair[0][1] for pair in rounds):.0f} MiB"
        print(f"| {megabytes:,} MiB | {peaks} | {ours:.2f} s | {plain:.2f} s | {ours / plain:.2f} |", flush=True)


def outages() -> None:
    print("\n| `coldchain export`, with | exit status | after |\n|---|--:|--:|")
    register("outage", 1)
    for service, variable in (("MLflow", "MLFLOW_TRACKING_URI"), ("S3", "AWS_ENDPOINT_URL")):
        for fault in ("refusing connections", "accepting and never answering"):
            with socket.socket() as server:
                server.bind(("127.0.0.1", 0))
                if fault.startswith("accepting"):
                    server.listen()
                environment = os.environ | {variable: f"http://127.0.0.1:{server.getsockname()[1]}"}
                started = time.perf_counter()
                command = [sys.executable, "-m", "coldchain", "export", "models:/outage/1"]
                status = subprocess.run(command, env=environment, capture_output=True, check=False).returncode
            print(f"| {service} {fault} | {status} | {time.perf_counter() - started:.1f} s |", flush=True)
    assert not Services().tracking.model("outage-frozen").exists


def main() -> None:
    stack: Any = Stack()
    try:
        stack.start_storage()
        os.environ.update(stack.signing_environment(), MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            large_files()
            outages()
    finally:
        stack.close()


if __name__ == "__main__":
    main()
