"""Making one target's lower precisions in different ways, and measuring each on the samples that choose."""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from coldchain.compiler.graph.model import Graph
from coldchain.compiler.precision.budget import Budget
from coldchain.compiler.precision.running import Answers, answers_of
from coldchain.compiler.precision.samples import BySample, Calls, Split, write_calls
from coldchain.compiler.targets.quantizing import Method
from coldchain.compiler.targets.worker import in_worker
from coldchain.config.job import Machine, Work
from coldchain.config.targets import TARGETS
from coldchain.runtimes.reproducing import relative_error
from coldchain_registry.bundle import Contract, RunSettings, Variant

_MOST_CALIBRATING = 128
_BYTES_OF_WORK = 6_400_000_000
"""Over the size of the model, this limits the samples that choose and the groups of layers that are measured."""


@dataclass(frozen=True)
class Subject:
    """A target's float32 variant. If the model is split, `graph` is the part behind the front."""

    graph: Graph
    full: Variant
    behind_front: Callable[[Path], Path]
    """From a file of the model's inputs to one of the graph's."""


@dataclass(frozen=True)
class Plan:
    precision: str
    method: Method = field(default_factory=Method)
    kept: tuple[str, ...] = ()
    """The layers that are not quantized."""
    exact: tuple[str, ...] = ()
    """The layers that do not compute in bfloat16 either."""

    @property
    def instructions(self) -> list[str]:
        return ["bfloat16"] * self.precision.endswith("bfloat16") + ["vnni"] * self.method.needs_vnni


@dataclass(frozen=True)
class Result:
    plan: Plan
    milliseconds: float
    size_bytes: int
    figure: float
    bound: float


class Trials:
    def __init__(
        self, subject: Subject, split: Split, budget: Budget, work: Work, folder: Path, machine: Machine
    ) -> None:
        self.subject, self.split, self.budget, self.work, self.machine = subject, split, budget, work, machine
        self.recipe, self.folder, self.target = work.job().recipe, folder, subject.full.target
        self.writer = TARGETS[self.target].find_writer()
        self.results: dict[Plan, Result] = {}
        self.effort = _BYTES_OF_WORK // max(subject.full.size_bytes, 1)
        self._lowered: dict[tuple[str, Method], Path] = {}
        self._full = work.bundle / subject.full.file
        folder.mkdir()

    def methods(self, precision: str, *, vnni: bool) -> list[Method]:
        """The ways to reach a precision, the likeliest first."""
        known: Sequence[Method] = getattr(self.writer, "METHODS", {}).get(precision.removesuffix("-bfloat16"), ())
        vnni &= getattr(self.writer, "OVERFLOWS_WITHOUT_VNNI", True)
        return [method.model_copy(update={"needs_vnni": vnni}) for method in known] or [Method()]

    @cached_property
    def baseline(self) -> Answers:
        """Of the float32 variant, which unlike the source can be run in the batches that callers use."""
        return self._answers(self.work.bundle, self.subject.full, self._choosing, self.recipe.threads)

    @cached_property
    def layers(self) -> dict[str, int]:
        """How much work each layer is. Empty for a target that cannot mix precisions."""
        if not hasattr(self.writer, "mix_layers"):
            return {}
        arguments = (self._full, self._scanning.file, self.subject.graph.contract)
        return dict(in_worker(self.writer.layer_work, *arguments, what="Listing the layers", machine=self.machine))

    def measure(self, plan: Plan) -> Result:
        if plan not in self.results:
            variant = self.write(plan, self.folder)
            found = self._answers(self.folder, variant, self._choosing, self.recipe.threads)
            judged = self.budget.judge(self.baseline.outputs, found.outputs, list(self._contract.outputs)).values()
            figure, bound = max(item.figure for item in judged), max(item.bound for item in judged)
            self.results[plan] = Result(plan, found.milliseconds, variant.size_bytes, figure, bound)
        return self.results[plan]

    def quick_error(self, plan: Plan) -> float:
        """The largest error of an output, on a few of the samples."""
        found = self._answers(self.folder, self.write(plan, self.folder), self._scanning).outputs
        pairs = (
            [(item[name], found[key][name]) for key, item in self._scanned.items()] for name in self._contract.outputs
        )
        return max(map(relative_error, pairs)) if found else math.inf

    def write(self, plan: Plan, bundle: Path) -> Variant:
        """Write the variant into its folder in `bundle`."""
        name, lowered = f"{self.target}-{plan.precision}", self._quantized(plan)
        file = f"{name}/{lowered.name}"
        shutil.rmtree(bundle / name, ignore_errors=True)
        if plan.kept or plan.exact:
            (bundle / name).mkdir()
            arguments = (self._full, lowered, bundle / file, plan.kept, plan.exact)
            in_worker(self.writer.mix_layers, *arguments, what="Mixing the precisions", machine=self.machine)
        else:
            shutil.copytree(lowered.parent, bundle / name)
        settings = RunSettings(properties=getattr(self.writer, "PROPERTIES", {}).get(plan.precision, {}))
        changes = {"precision": plan.precision, "file": file, "size_bytes": folder_size(bundle / name)}
        return self.subject.full.model_copy(update=changes | {"settings": settings, "instructions": plan.instructions})

    def describe(self, plan: Plan) -> str:
        parts = plan.method.describe()
        if rest := len(set(plan.kept) - set(plan.exact)):
            wider = "bfloat16" if "bfloat16" in plan.instructions else "float32"
            parts.append(f"{rest} of {len(self.layers)} layers in {wider}")
        if plan.exact:
            parts.append(f"{len(plan.exact)} of {len(self.layers)} layers in float32")
        return ", ".join(parts)

    def _quantized(self, plan: Plan) -> Path:
        """The file with every layer lowered."""
        if (key := (plan.precision.removesuffix("-bfloat16"), plan.method)) not in self._lowered:
            TARGETS[self.target].require_precision(plan.precision)
            smooths = plan.method.smoothing and hasattr(self.writer, "smooth")
            plain = self._quantized(Plan(plan.precision)) if smooths else None
            file = self.folder / f"lowered-{len(self._lowered)}" / self._full.name
            shutil.rmtree(file.parent, ignore_errors=True)
            file.parent.mkdir()
            graph, samples = self.subject.graph, self._calibrating.file
            if plain:
                arguments = (self._full, plain, file, samples, graph.contract, plan.method.smoothing)
                in_worker(self.writer.smooth, *arguments, what="Smoothing", machine=self.machine)
            else:
                self.writer.quantize(graph, self._full, file, *key, samples, self.machine)
            self._lowered[key] = file
        return self._lowered[key]

    @cached_property
    def _contract(self) -> Contract:
        return Contract.read(self.work.bundle)

    @cached_property
    def _calibrating(self) -> Calls:
        return self._calls("calibrate", self.split.calibrate[:_MOST_CALIBRATING], 1)

    @cached_property
    def _choosing_keys(self) -> list[str]:
        return self.split.choose[: min(max(self.effort, 32), 1000)]

    @cached_property
    def _choosing(self) -> Calls:
        return self._calls("choose", self._choosing_keys, self.recipe.batch_size)

    @cached_property
    def _scanning(self) -> Calls:
        return self._calls("scan", self._choosing_keys[: min(max(self.effort // 8, 8), 64)], 1)

    @cached_property
    def _scanned(self) -> BySample:
        return self._answers(self.work.bundle, self.subject.full, self._scanning).outputs

    def _calls(self, name: str, keys: list[str], batch_size: int) -> Calls:
        shapes = {key: shape for key, shape in self.subject.full.input_shapes.items() if key in self._contract.inputs}
        calls = write_calls(self.work.reference, self._contract, keys, self.folder / f"{name}.npz", batch_size, shapes)
        return Calls(self.subject.behind_front(calls.file), calls.keys)

    def _answers(self, folder: Path, variant: Variant, calls: Calls, timed_threads: int = 0) -> Answers:
        return answers_of(folder, variant, self.subject.graph.contract, calls, self.machine, timed_threads)


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
