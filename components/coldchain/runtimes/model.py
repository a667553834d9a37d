"""A verified bundle as a function from named arrays to named arrays."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from coldchain.config.job import Machine
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Arrays, Runner
from coldchain.runtimes.choosing import open_first
from coldchain.runtimes.domain import declining_errors
from coldchain.runtimes.inputs import feeder
from coldchain.runtimes.variants import by_speed, cannot_run, load_variant
from coldchain_registry.bundle import Bundle, Domain, InputLimits
from coldchain_registry.errors import MissingExtra, UsageError, suggestion


class Model:
    """One variant of a bundle, ready to call from any thread: `model(image=pixels)["scores"]`.

    A call that is outside the variant's domain goes to the first of `fallbacks` that answers it.
    """

    def __init__(
        self,
        bundle: Bundle,
        variant: str,
        machine: Machine,
        threads: int,
        fallbacks: Sequence[str] = (),
        approximate: bool = False,
    ) -> None:
        self.manifest, self.contract, self.digest = bundle.manifest, bundle.contract, bundle.digest
        shapes = bundle.manifest.variants[variant].input_shapes
        self._feed = feeder(
            {
                name: {"dtype": spec.dtype, "shape": shapes.get(name, spec.shape)}
                for name, spec in bundle.contract.inputs.items()
            }
        )
        self._stack = ExitStack()
        self._close = weakref.finalize(self, self._stack.close)  # at the latest before the interpreter winds down
        opening = partial(_opened, bundle, machine, threads)
        choice = open_first(bundle.folder, [variant, *fallbacks], opening, self._stack, approximate)
        self.variant, self._run = choice.variant, choice.run
        self.passed_over = choice.passed_over
        """With `approximate`, why each faster variant does not suit this machine."""

    def __call__(self, inputs: Any = None, /, **named: Any) -> Arrays:
        """Take the inputs as keywords, in a dict or a DataFrame, or the only one as it is. Returns the outputs."""
        try:
            feed = self._feed(inputs, named)
        except ValueError as error:
            raise UsageError(str(error)) from error
        return self._run(feed)

    def own(self, resources: ExitStack) -> None:
        """Take over resources, such as the folder of files that a runtime may read again, until this is closed."""
        self._stack.enter_context(resources.pop_all())

    def close(self) -> None:
        """Free the runtime now, and not when the model is collected."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.variant} variant of {self.manifest.source.uri}>"


def open_model(bundle: Bundle, variant: str | None, machine: Machine, threads: int, approximate: bool = False) -> Model:
    """The variant that is named, or else the fastest that can run here, with the others to fall back on."""
    chosen, *fallbacks = _candidates(bundle, variant)
    return Model(bundle, chosen, machine, threads, fallbacks, approximate and variant is None)


def _opened(bundle: Bundle, machine: Machine, threads: int, name: str, stack: ExitStack) -> Runner:
    variant = bundle.manifest.variants[name]
    if reason := cannot_run(variant):
        raise MissingExtra(reason)
    if variant.domain is None and (bits := TARGETS[variant.target].exact_integer_bits):
        limits = InputLimits(lowest=1 - 2**bits, highest=2**bits - 1)
        integers = [item for item, spec in bundle.contract.inputs.items() if "int" in spec.dtype]
        variant = variant.model_copy(update={"domain": Domain(inputs=dict.fromkeys(integers, limits))})
    run = stack.enter_context(load_variant(bundle.folder, variant, bundle.contract, machine, threads, checking=False))
    return declining_errors(run, variant.target)


def _candidates(bundle: Bundle, wanted: str | None) -> list[str]:
    variants = bundle.manifest.variants
    if wanted is not None and wanted not in variants:
        skipped = bundle.manifest.skipped.get(wanted)
        why = f" It was left out: {skipped}" if skipped else suggestion(wanted, variants)
        raise UsageError(f"The bundle has no variant {wanted!r}.{why}")
    reasons = {name: cannot_run(variants[name]) for name in (by_speed(variants) if wanted is None else [wanted])}
    if usable := [name for name, reason in reasons.items() if reason is None]:
        return usable
    raise MissingExtra(next(iter(reasons.values())))
