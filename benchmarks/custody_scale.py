"""The cost of `reconcile`, `history` and `audit` for each version, at 200 and at 2,000, on SQLite and a folder store.

Every version has a source, an export and a promotion. Run it as `python -m benchmarks.custody_scale [FOLDER]`. Filling
the two registries takes most of the time, so a FOLDER keeps them for the next run.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path

import coldchain
from benchmarks.processes import print_table
from coldchain.workflows import pipeline
from coldchain.workflows.services import Services
from coldchain_registry.mlflow.model_uri import ModelUri
from coldchain_registry.promotion.aliases import sync_aliases
from coldchain_registry.promotion.log import read_log
from coldchain_registry.promotion.log_entry import Entry, Holder
from coldchain_registry.publish.publishing import commit, version_tags
from coldchain_registry.publish.stored_bundle import read_signed
from coldchain_registry.reconcile.status_tags import Attempt
from tests.registry.bundles import write_bundle

RECIPE = '[models.m.policy]\nwatch = true\nbackfill = 10000\naliases.production.follow = "champion"'
SIZES = (200, 2000)
ROUNDS = 5


def grow(services: Services, total: int) -> None:
    """What `export` and `promote` write, less their checks and MLflow's copy, which would take most of an hour."""
    registry, key = services.registry, services.signing_key
    tracking, store = registry.tracking, registry.store
    log = read_log(store, registry.trusted, "m-frozen")
    for number in range(log.length + 1, total + 1):
        source = Path("sources", str(number)).resolve()
        source.mkdir(parents=True)
        (source / "weights").write_text(str(number))
        tracking.create_version("m", str(source), "", {}, "")
        version = tracking.resolve(ModelUri("m", number))
        attempt = Attempt.at(version, services.settings.watch("m").build_text)
        with pipeline.scratch_work() as work:
            job = pipeline.pull(services, work, attempt.uri)
            assert job.key and job.invocation
            write_bundle(work.bundle, name=job.name, key=job.key, source=job.source)
            record = commit(store, work.bundle, job.key, key, job.invocation)
        tracking.create_version(
            "m-frozen", store.url(record.prefix), "", version_tags(read_signed(registry, record)), ""
        )
        attempt.succeeded(tracking, job.key)
        entry = Entry(
            name="m-frozen",
            sequence=number,
            previous=log.digests.get(number - 1),
            time=datetime.now(UTC),
            action="promote",
            alias="production",
            holder=Holder(key=job.key, bundle=record.digest, version=number, source=version.uri, source_version=None),
            previous_holder=log.entries[-1].holder if log.entries else None,
            by="benchmark",
        )
        log.append(entry, key)
    sync_aliases(registry, log, [])


COMMANDS: dict[str, Callable[[int], bool]] = {
    "reconcile": lambda _: not ((result := coldchain.reconcile()).exports or result.failures or result.repairs),
    "history": lambda total: len(coldchain.history("m-frozen").entries) == total,
    "audit": lambda total: ((result := coldchain.audit()).bundles, result.findings, result.notes) == (total, [], []),
}
"""Each runs a command on a registry of so many versions, and says whether its answer was right."""


def milliseconds_each(command: str, folder: Path, total: int) -> float:
    with chdir(folder / str(total)):
        started = time.perf_counter()
        assert COMMANDS[command](total)
        return (time.perf_counter() - started) * 1000 / total


def main(folder: Path) -> None:
    for name in [name for name in os.environ if name.startswith(("COLDCHAIN_", "MLFLOW_TRACKING"))]:
        del os.environ[name]
    for total in SIZES:
        (folder / str(total)).mkdir(parents=True, exist_ok=True)
        with chdir(folder / str(total)):
            Path("coldchain.toml").write_text(RECIPE)
            services = Services()
            _ = services.signing_key
            grow(services, total)
    rows = []
    for command in COMMANDS:
        rounds = [[milliseconds_each(command, folder, total) for total in SIZES] for _ in range(ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        rows.append([f"`{command}`", f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}"])
    print_table(["ms for each version", *(f"at {total:,}" for total in SIZES), "ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
