"""`load`: a verified bundle as a function from named arrays to named arrays."""

import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from coldchain.api.pull import pull
from coldchain.api.verify import verify
from coldchain.config.job import Machine
from coldchain.config.settings import Config, load_settings
from coldchain.config.targets import TARGETS
from coldchain.runtimes.arrays import Array, Arrays, Runner, as_array, numpy_dtype
from coldchain.runtimes.domain import declining_errors, first_that_answers
from coldchain.runtimes.variants import by_speed, cannot_run, load_variant
from coldchain_registry.bundle import Bundle, Domain, InputLimits, TensorSpec, shape_fits
from coldchain_registry.errors import MissingExtra, UsageError, suggestion


class Model:
    """One variant of a bundle, ready to call: `model(image=pixels)["scores"]`.

    A call that is outside the variant's domain goes to the first of `fallbacks` that answers it.
    """

    def __init__(
        self, bundle: Bundle, variant: str, machine: Machine, threads: int, fallbacks: Sequence[str] = ()
    ) -> None:
        self.manifest, self.contract, self.variant = bundle.manifest, bundle.contract, variant
        chosen = bundle.manifest.variants[variant]
        self._inputs = {
            name: spec.model_copy(update={"shape": chosen.input_shapes.get(name, spec.shape)})
            for name, spec in bundle.contract.inputs.items()
        }
        self._stack = ExitStack()
        self._close = weakref.finalize(self, self._stack.close)  # at the latest before the interpreter winds down
        opening = partial(_opened, self._stack, bundle, machine, threads)
        self._run = first_that_answers([partial(opening, name) for name in (variant, *fallbacks)])

    def __call__(self, inputs: Any = None, /, **named: Any) -> Arrays:
        """Take the inputs as keywords or in a dict, or the only input as it is. Returns every output by name."""
        if isinstance(inputs, Mapping):
            named = {**inputs, **named}
        elif inputs is not None:
            if named or len(self._inputs) != 1:
                raise UsageError(f"The model takes its inputs by name: {', '.join(self._inputs)}.")
            named = dict.fromkeys(self._inputs, inputs)
        if named.keys() != self._inputs.keys():
            raise UsageError(f"The model takes {sorted(self._inputs)}, and was given {sorted(named)}.")
        return self._run({name: _fitted(name, named[name], spec) for name, spec in self._inputs.items()})

    def close(self) -> None:
        """Free the runtime now, and not when the model is collected."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self.variant} variant of {self.manifest.source.uri}>"


def load(
    model: str | Path,
    variant: str | None = None,
    *,
    threads: int = 0,
    key: str | Path | None = None,
    allow_unsigned: bool = False,
    config: Config = None,
) -> Model:
    """Verify and load an export, such as `models:/digits-frozen@production`, or a bundle's folder.

    Without `variant`, it is the fastest full-precision one whose runtime is installed, and a call outside that
    one's domain goes to the next. A variant that is named raises `UsageError` for such a call. Only graphdef imports
    TensorFlow. Zero `threads` leaves the number to the runtime. `key` and `allow_unsigned` are those of `verify`.
    With `key`, the log's entries must be signed by that key or by a trusted one.
    Raises `VerificationFailed` unless a trusted key signed exactly these files.
    """
    settings = load_settings(config)
    machine = settings.machine()
    with ExitStack() as stack:
        if str(model).startswith("models:"):
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="coldchain-"))
            bundle = pull(str(model), Path(scratch, "bundle"), key=key, config=settings)
        else:
            bundle = verify(Path(model).expanduser(), key=key, allow_unsigned=allow_unsigned, config=settings)
        chosen, *fallbacks = _candidates(bundle, variant)
        loaded = Model(bundle, chosen, machine, threads, fallbacks)
        loaded._stack.enter_context(stack.pop_all())  # a runtime may map the downloaded files, or read them again
        return loaded


def _opened(stack: ExitStack, bundle: Bundle, machine: Machine, threads: int, name: str) -> Runner:
    variant = bundle.manifest.variants[name]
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


def _fitted(name: str, given: Any, spec: TensorSpec) -> Array:
    """Runtimes differ in what they make of a wrong input, and some compute on without a word."""
    try:
        value = as_array(given)
        fitted = value.astype(numpy_dtype(spec.dtype), order="C", copy=False)
    except (ValueError, TypeError) as error:
        raise UsageError(f'Input "{name}" must be {spec.describe()}: {error}') from error
    right_values = (value.dtype == object) == (spec.dtype == "string") and (
        fitted is value or "float" in spec.dtype or np.array_equal(fitted, value)
    )
    if not (shape_fits(spec.shape, value.shape) and right_values):
        raise UsageError(f'Input "{name}" must be {spec.describe()}, and is {value.dtype.name}{list(value.shape)}.')
    return fitted
