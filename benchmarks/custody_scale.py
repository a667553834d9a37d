"""The cost of `reconcile`, `history` and `audit` for each version, at 200 and at 2,000, on SQLite and a folder store.

Every version has a source, an export and a promotion. Run it as `python -m benchmarks.custody_scale [FOLDER]`. Filling
the two registries takes most of the time, so a FOLDER keeps them for the next run.

A second table has the cost of resolving an alias, at 500 entries and at 5,000. `--resolve` prints that one alone.
"""

import os
import shutil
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
from coldchain_registry.promotion import checkpoints
from coldchain_registry.promotion.aliases import find_record, sync_aliases
from coldchain_registry.promotion.log import read_log
from coldchain_registry.promotion.log_entry import Entry, Holder
from coldchain_registry.publish.publishing import commit, version_tags
from coldchain_registry.publish.stored_bundle import read_signed
from coldchain_registry.reconcile.status_tags import Attempt
from tests.registry.bundles import write_bundle

RECIPE = '[models.m.policy]\nwatch = true\nbackfill = 10000\naliases.production.follow = "champion"'
SIZES = (200, 2000)
LOG_LENGTHS = (500, 5000)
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


def resolving_times(folder: Path, length: int) -> list[float]:
    """Milliseconds for a reader that is new, and for one that finds a checkpoint on its disk."""
    (folder / f"log-{length}").mkdir(parents=True, exist_ok=True)
    with chdir(folder / f"log-{length}"):
        os.environ["XDG_CACHE_HOME"] = str(cache := Path("cache").resolve())
        services = Services()
        signer = services.signing_key
        grow(services, 1)
        log = read_log(services.store, services.trust(), "m-frozen")
        while log.length < length:
            again = {"sequence": log.next_slot, "previous": log.digests[log.length]}
            log.append(log.entries[-1].model_copy(update=again), signer)
        sync_aliases(services.registry, log, [])

        def once(*, new: bool) -> float:
            checkpoints._in_memory.clear()
            if new:
                shutil.rmtree(cache, ignore_errors=True)
            started = time.perf_counter()
            record = find_record(services.registry, ModelUri("m-frozen", alias="production"))
            assert record.key == log.entries[-1].holder.key
            return (time.perf_counter() - started) * 1000

        return [
            statistics.median(once(new=new) for _ in range(rounds)) for new, rounds in ((True, ROUNDS), (False, 101))
        ]


def resolving(folder: Path) -> None:
    columns = [resolving_times(folder, length) for length in LOG_LENGTHS]
    rows = [
        [reader, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"]
        for reader, small, large in zip(("the first time", "with a checkpoint"), *columns, strict=True)
    ]
    print_table(["ms to resolve an alias", *(f"at {length:,} entries" for length in LOG_LENGTHS), "ratio"], rows)


def commands(folder: Path) -> None:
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


def main(arguments: list[str]) -> None:
    for name in [name for name in os.environ if name.startswith(("COLDCHAIN_", "MLFLOW_TRACKING"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(next((item for item in arguments if item != "--resolve"), scratch)).resolve()
        if "--resolve" not in arguments:
            commands(folder)
        resolving(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
