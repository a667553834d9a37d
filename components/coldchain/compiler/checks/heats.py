"""Timing variants that are too heavy to be loaded all at once."""

from collections.abc import Callable, Mapping

from coldchain.compiler.checks.timing import rounded
from coldchain.compiler.memory import LARGEST_LEADER_BYTES
from coldchain.config.targets import IN_TENSORFLOW
from coldchain.runtimes.variants import by_speed
from coldchain_registry.bundle import Timing, Variant

MOST_BYTES_TOGETHER = 300 << 20
_TENSORFLOW_TAKES = 3  # times the memory of another runtime


def time_in_heats(
    variants: Mapping[str, Variant], time_together: Callable[[list[str]], dict[str, Timing]], *, with_leader: bool
) -> dict[str, Timing]:
    """A machine's speed drifts between heats by more than good runtimes differ.

    So `with_leader`, the fastest so far runs in the next heat too, which is then scaled to keep that one's time.
    """
    timings: dict[str, Timing] = {}
    for names in _heats(variants):
        so_far = by_speed({name: variants[name].model_copy(update={"timing": x}) for name, x in timings.items()})
        is_race = with_leader and by_speed({name: variants[name] for name in names})
        leader = [name for name in so_far[:1] if is_race and variants[name].size_bytes <= LARGEST_LEADER_BYTES]
        found = time_together([*leader, *names])
        drift = found[leader[0]].p50_ms / timings[leader[0]].p50_ms if leader else 1
        timings = {name: _sped_up(timing, drift) for name, timing in found.items()} | timings
    return timings


def _heats(variants: Mapping[str, Variant]) -> list[list[str]]:
    """The variants in groups that are small enough to be loaded together. Those that take the most memory come last."""
    if any(variant.precision != "float32" for variant in variants.values()):
        return [list(variants)]  # making those took more memory than this does, and close times decide which stay
    groups, room = list[list[str]](), -1
    for name, variant in sorted(variants.items(), key=lambda item: item[1].target in IN_TENSORFLOW):
        size = variant.size_bytes * (_TENSORFLOW_TAKES if variant.target in IN_TENSORFLOW else 1)
        if size > room:
            groups.append([])
            room = MOST_BYTES_TOGETHER
        groups[-1].append(name)
        room -= size
    return groups


def _sped_up(timing: Timing, factor: float) -> Timing:
    times = {
        "p50_ms": timing.p50_ms / factor,
        "p95_ms": timing.p95_ms / factor,
        "per_second": timing.per_second * factor,
    }
    return timing.model_copy(update={name: rounded(value) for name, value in times.items()})
