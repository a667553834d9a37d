"""Which lower-precision variants `--precision auto` keeps: those that are the best at something."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

FASTER, SMALLER = 0.95, 0.9
"""What a lower precision must bring the time or the size down to, to be worth its error."""
_PROCESSORS = {
    "fastest": (),
    "fastest without bfloat16": ("bfloat16",),
    "fastest on any processor": ("bfloat16", "vnni"),
}


@dataclass(frozen=True)
class Entrant:
    milliseconds: float
    size_bytes: int
    instructions: Collection[str] = ()


def best_at(lower: Mapping[str, Entrant], exact: Collection[Entrant]) -> dict[str, list[str]]:
    """What each of `lower` is best at, for those that are at something. `exact` are the float32 variants."""
    titles: dict[str, list[str]] = {}
    to_beat = FASTER * min(item.milliseconds for item in exact)
    for title, lacking in _PROCESSORS.items():
        times = {name: item.milliseconds for name, item in lower.items() if set(lacking).isdisjoint(item.instructions)}
        if times and times[winner := min(times, key=times.__getitem__)] < to_beat:
            titles.setdefault(winner, [title])
    smallest = min(lower, key=lambda name: lower[name].size_bytes, default=None)
    # A variant that is kept anyway takes the title unless another is clearly smaller.
    rival = min(titles, key=lambda name: lower[name].size_bytes, default=smallest)
    if smallest and rival:
        winner = smallest if lower[smallest].size_bytes < SMALLER * lower[rival].size_bytes else rival
        if lower[winner].size_bytes < SMALLER * min(item.size_bytes for item in exact):
            titles.setdefault(winner, []).append("smallest")
    return titles
