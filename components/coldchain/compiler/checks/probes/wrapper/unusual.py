"""Inputs that a wrapper may treat apart: outliers, missing values, its own constants, long and untidy ones."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from coldchain.compiler.checks.differences import widened
from coldchain.compiler.checks.probes.edges.sizes import resized
from coldchain.compiler.portable.constants import Constant
from coldchain.runtimes.arrays import Array, Arrays, is_float
from coldchain_registry.bundle import TensorSpec

_FACTORS = (-1, 1e-4, 0.01, 10, 100, 1e4)
_NUMBERS = (0.0, math.nan, math.inf, -math.inf, 30.0, -30.0, 1e3, -1e3, 1e6, -1e6)
_TEXTS: dict[str, Callable[[bytes], bytes]] = {
    "upper case text": bytes.upper,
    "text with spaces around it": lambda text: b" " + text + b" \n",
    "text with punctuation": lambda text: b"<b>" + text + "</b>, café 42!".encode(),
    "long text": lambda text: b" ".join([text[:40]] * 600),
    "empty text": lambda text: b"",
}
_MOST_ROWS = 64
_LONG, _LONGEST = 300, 2048
_MOST_VALUES = 1 << 18

Unusual = tuple[str, list[Arrays]]
"""What is unusual, in words, and feeds that have it. Each is for when those before it are rejected."""


def unusual_feeds(
    feed: Arrays, specs: Mapping[str, TensorSpec], free: Sequence[str], constants: Sequence[Constant]
) -> Iterator[Unusual]:
    """Variations of an accepted `feed`. Only the inputs in `free` get other values."""
    numbers = [item for item in constants if isinstance(item, float)]
    floats = [name for name in free if is_float(feed[name])]
    integers = [name for name in free if feed[name].dtype.kind in "iu"]
    texts = [name for name in free if feed[name].dtype == object]
    base = resized(feed, specs, {0: min(_MOST_ROWS, _affordable(resized(feed, specs, {0: 1})))})
    for names in filter(None, (floats, integers)):
        for factor in _FACTORS:
            yield (
                f"inputs {factor:g} times as large",
                _or_sparing_counts(base, _scaled(base, names, partial(np.full, fill_value=factor))),
            )
        for digits in (1, 3, 6):
            changed = _scaled(base, names, partial(_mixed_factors, np.random.default_rng(digits), digits))
            yield f"inputs of either sign, up to {10**digits:g} times as large", _or_sparing_counts(base, changed)
        for number in dict.fromkeys([*_NUMBERS, *numbers]):
            step = max(abs(number) / 100, 0.001) if names is floats else 1
            near = (number - step, number + step) if number in numbers else ()
            # At a limit that float32 must round, the wrapper's float64 and a graft fall on different sides.
            exact = () if number in numbers and float(np.float32(number)) != number else (number,)
            for value in (*exact, *near) if names is floats or math.isfinite(number) else ():
                for changed in _holding(base, names, value):
                    yield f"inputs that hold {value:g}", _or_sparing_counts(base, changed)
    if texts:
        for words, change in _TEXTS.items():
            yield words, [base | {name: np.vectorize(change, [object])(base[name]) for name in texts}]
        for word in (item for item in constants if isinstance(item, str)):
            for changed in _holding(base, texts, word.encode()):
                yield f"inputs that hold {word!r}", [base | changed]
    yield from _sizes(feed, specs, max([_LONG, *(int(item) + 1 for item in numbers if item < _LONGEST)]))


def _sizes(feed: Arrays, specs: Mapping[str, TensorSpec], long: int) -> Iterator[Unusual]:
    one_row = resized(feed, specs, {0: 1})
    for axis in sorted({axis for spec in specs.values() for axis, size in enumerate(spec.shape or ()) if size is None}):
        for length in (1, long):
            size = min(length, _affordable(resized(one_row, specs, {axis: 1})))
            yield f"inputs of another length along axis {axis}", [resized(one_row, specs, {axis: size})]


def _affordable(unit: Arrays) -> int:
    return max(2, _MOST_VALUES // max(sum(value.size for value in unit.values()), 1))


def _scaled(base: Arrays, names: Sequence[str], factors: Callable[[tuple[int, ...]], Array]) -> Arrays:
    return {name: _like(base[name], widened(base[name]) * factors(base[name].shape)) for name in names}


def _mixed_factors(random: np.random.Generator, digits: int, shape: tuple[int, ...]) -> Array:
    """Random factors of either sign. One outlier saturates a classifier, clipped or not; opposing ones do not."""
    return np.asarray(random.choice([-1, 1], shape) * 10 ** random.uniform(0, digits, shape))


def _holding(base: Arrays, names: Sequence[str], value: float | bytes) -> Iterator[Arrays]:
    """Inputs with `value` throughout the first row and once in each other row, as outliers can mask each other."""
    tables = {name: base[name].reshape(len(np.atleast_1d(base[name])), -1) for name in names if base[name].size}
    width = sum(table.shape[1] for table in tables.values())
    for whole_first_row in (True,) if all(len(table) > 1 for table in tables.values()) else (True, False):
        changed, start = {}, 0
        for name, table in tables.items():
            rows, columns = np.indices(table.shape)
            chosen = start + columns == np.maximum(rows - 1, 0) * width // max(len(table) - 1, 1)
            chosen[0] |= whole_first_row
            new = np.where(chosen, np.array(value, object if isinstance(value, bytes) else float), table)
            changed[name], start = _like(base[name], new), start + table.shape[1]
        yield changed


def _like(old: Array, new: Array) -> Array:
    if old.dtype.kind in "iu":
        new = np.clip(new, np.iinfo(old.dtype).min, min(np.iinfo(old.dtype).max, 2**53))
    with np.errstate(all="ignore"):
        return np.asarray(new).astype(old.dtype).reshape(old.shape)


def _or_sparing_counts(base: Arrays, changed: Arrays) -> list[Arrays]:
    """The changed feed, then one that keeps the columns of whole numbers, which a signature may declare as integers."""
    spared = {
        name: np.where(np.all(np.atleast_1d(base[name] == np.floor(base[name])), 0), base[name], value)
        for name, value in changed.items()
        if is_float(value) and value.dtype.kind != "c"
    }
    return [base | changed, base | spared] if spared else [base | changed]
