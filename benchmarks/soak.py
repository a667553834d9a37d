"""Random operations by several processes on PostgreSQL, an MLflow server and SeaweedFS, with kills and lost answers.

    python -m benchmarks.soak [OPERATIONS [SEED]]

The seed fixes each operation's kind, model and faults. How the processes interleave is up to the machine.
An interrupt ends the operations early, and what was done is still checked.
"""

import logging
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from typing import Any, get_args

import coldchain
from benchmarks.processes import print_table
from benchmarks.soak_checks import Acknowledged, violations
from benchmarks.soak_worker import Call, Fault, FaultKind, Worker
from coldchain.workflows.services import Services
from coldchain_registry.signing.keys import SigningKey
from tests.integration.programs import ROOT
from tests.integration.stack import Stack
from tests.registry.serving import SERVABLE
from tests.registry.shop import Shop

PROCESSES = 4
WEIGHTS = {
    "export": 220, "promote": 400, "rollback": 170, "deploy": 180, "gc": 8, "reconcile": 4, "rotate": 6,
    "keys_revoke": 12,
}  # fmt: skip
FAULT_RATE, RETRY_RATE = 0.25, 0.8
PER_MODEL = 100
"""All processes work on one model for this many operations, so that they collide, and then on the next."""
GRACE_HOURS = 0.05
_EXPECTED = ("Nothing was ever promoted", "has no holder before", "so nothing was rolled back", "did not sign in this")


class Keys:
    """A key is listed one rotation before it signs, and revoked only when no operation is using it."""

    def __init__(self) -> None:
        self.listed, self.in_use = [SigningKey.generate(), SigningKey.generate()], Counter[str]()
        self.lock, self.folders = threading.Lock(), 0
        self._write()

    @property
    def environment(self) -> dict[str, str]:
        pem = self.listed[-2].private_pem.decode()
        return {"COLDCHAIN_SIGNING_KEY_PEM": pem, "COLDCHAIN_TRUSTED_KEYS": str(self.folder)}

    @contextmanager
    def signing(self) -> Iterator[dict[str, str]]:
        with self.lock:
            self.in_use[key := self.listed[-2].id] += 1
            environment = self.environment
        yield environment
        with self.lock:
            self.in_use[key] -= 1

    def rotate(self) -> None:
        with self.lock:
            self.listed.append(SigningKey.generate())
            self._write()

    def retired(self) -> Path | None:
        with self.lock:
            oldest = self.listed[0].id
            return self.folder / f"{oldest}.pem" if len(self.listed) > 2 and not self.in_use[oldest] else None

    def unlist(self, key_id: str) -> None:
        with self.lock:
            self.listed = [key for key in self.listed if key.id != key_id]
            self._write()

    def _write(self) -> None:
        self.folders += 1
        self.folder = Path(f"trusted-{self.folders}").absolute()
        self.folder.mkdir()
        for key in self.listed:
            (self.folder / f"{key.id}.pem").write_bytes(key.public_pem)


class Soak:
    def __init__(self, operations: int, seed: int) -> None:
        self.seed, self.pending, self.keys = seed, iter(range(operations)), Keys()
        self.models = [f"model{number}" for number in range((operations - 1) // PER_MODEL + 1)]
        self.sources: defaultdict[str, list[str]] = defaultdict(list)
        self.acknowledged: Acknowledged = defaultdict(list)
        self.counts, self.problems, self.lock = Counter[tuple[str, str]](), list[str](), threading.Lock()
        places = {"production": ("s3://coldchain/serving", "triton"), "staging": ("serving", "tfserving")}
        tables = [
            f'[models.{model}.policy.aliases.{alias}]\ndeploy = [{{ to = "{to}", layout = "{layout}", keep = 2 }}]\n'
            "contract = false"
            for model in self.models
            for alias, (to, layout) in places.items()
        ]
        Path("coldchain.toml").write_text("\n".join(tables))
        self.shop = Shop(Services())

    def work(self, _: int) -> None:
        with closing(Worker()) as worker:
            for number in self.pending:
                self._operate(worker, number, random.Random(f"{self.seed} {number}"))
                if number % 100 == 99:
                    print(f"{time.strftime('%X')} {number + 1:,} operations", file=sys.stderr, flush=True)

    def _operate(self, worker: Worker, number: int, chance: random.Random) -> None:
        (kind,) = chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        faults = [Fault(chance.choice(get_args(FaultKind)), chance.randint(1, 25 if kind == "export" else 6))]
        faults = faults * (chance.random() < FAULT_RATE)
        retries = chance.random() < RETRY_RATE
        if kind == "rotate":
            self.keys.rotate()
            self._count(kind, "operations", "acknowledged")
            return
        call = self._call(kind, self.models[number // PER_MODEL], f"operation-{number}", chance)
        self._count(kind := call.function, "operations")
        for fault in [*faults, None]:
            with self.keys.signing() as environment:
                state, value, dropped = worker.call(call, environment, fault)
            self._count(kind, *["killed"] * (state == "killed"), *["answers lost"] * dropped)
            if state == "done":
                self._acknowledge(kind, value, is_excused=bool(dropped))
            elif state == "killed" or (state == "Unavailable" and dropped):
                if retries:
                    continue
                self._count(kind, "given up")
            elif any(words in str(value) for words in _EXPECTED):
                self._count(kind, "refused")
            else:
                self._problem(f"Operation {number}, {call}, with {fault}: {state}: {value}")
            return

    def _call(self, kind: str, model: str, operation: str, chance: random.Random) -> Call:
        """What cannot be done yet becomes an export."""
        name, alias = f"{model}-frozen", chance.choice(["production", "staging"])
        exports = [export for export in self.acknowledged["export"] if export.name == name]
        if kind == "promote" and exports:
            return Call(kind, (name, chance.choice(exports).version, alias), {"operation": operation})
        if kind == "rollback" and exports:
            return Call(kind, (name, alias), {"operation": operation})
        if kind == "deploy" and exports:
            places = [("s3://coldchain/by-hand", "tfserving"), ("by-hand", "triton")]
            return Call(kind, (chance.choice(exports).uri, *chance.choice(places)), {"keep": chance.randint(1, 3)})
        if kind == "keys_revoke" and (key := self.keys.retired()):
            return Call(kind, (key,), {"reason": "rotated"})
        if kind in ("gc", "reconcile"):
            return Call(kind, options={"delete": True, "grace_hours": GRACE_HOURS} if kind == "gc" else {})
        with self.lock:
            if not self.sources[model] or chance.random() < 0.6:
                self.sources[model].append(self.shop.source(model, **SERVABLE, width=chance.randint(4, 5)))
            return Call("export", (chance.choice(self.sources[model][-2:]),))

    def _acknowledge(self, kind: str, result: Any, *, is_excused: bool) -> None:
        self.acknowledged[kind].append(result)
        self._count(kind, "acknowledged")
        if kind == "keys_revoke":
            self.keys.unlist(result.key_id)
        errors = [item.error for item in getattr(result, "failures", getattr(result, "deployments", [])) if item.error]
        for error in [] if is_excused else errors + getattr(result, "problems", []):
            self._problem(f"{kind}, with no fault: {error}")

    def _count(self, kind: str, *columns: str) -> None:
        with self.lock:
            self.counts.update((kind, column) for column in columns)

    def _problem(self, problem: str) -> None:
        print(problem, file=sys.stderr, flush=True)
        self.problems.append(problem)


def run(operations: int, seed: int) -> list[str]:
    """Soak the servers that the environment names, print the figures, and return all that went wrong."""
    soak, started = Soak(operations, seed), time.perf_counter()
    with ThreadPoolExecutor(PROCESSES) as pool:
        try:
            list(pool.map(soak.work, range(PROCESSES)))
        except KeyboardInterrupt:
            list(soak.pending)
    minutes = (time.perf_counter() - started) / 60
    os.environ.update(soak.keys.environment)
    mended, swept = coldchain.reconcile(), coldchain.gc(delete=True, grace_hours=0)
    audit = coldchain.audit()
    problems = [*soak.problems, *(failure.error for failure in mended.failures)]
    problems += violations(audit.models, soak.acknowledged)
    problems += [f"{finding.subject}: {finding.detail}" for finding in audit.findings]
    columns = ["operations", "acknowledged", "refused", "given up", "killed", "answers lost"]
    rows = {kind: [soak.counts[kind, column] for column in columns] for kind in WEIGHTS}
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    print_table(["", *columns], [[kind, *(f"{count:,}" for count in row)] for kind, row in rows.items()])
    entries = sum(int(head.partition(":")[0]) for head in audit.heads.values())
    print(
        f"{minutes:.1f} minutes. The last reconcile made {len(mended.repairs)} repairs and {len(mended.deployments)} "
        f"deployments, and gc removed {len(swept.leftovers)} leftovers. The audit of {audit.bundles} bundles and "
        f"{entries} entries has {len(audit.findings)} findings and {len(audit.notes)} notes. Problems: {len(problems)}."
    )
    print(*(f"Note: {note.subject}: {note.detail}" for note in audit.notes), sep="\n")
    return problems


def main(operations: int = 2000, seed: int = 0) -> None:
    logging.disable(logging.INFO)
    stack: Any = Stack()
    try:
        stack.start_storage()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ.update(stack.client_environment(), MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true")
            search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
            os.environ.update(COLDCHAIN_STORE="s3://coldchain/soak", TMPDIR=folder, PYTHONPATH=search)
            problems = run(operations, seed)
    finally:
        stack.close()
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
