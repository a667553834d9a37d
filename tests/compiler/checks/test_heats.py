import pytest

from coldchain.compiler.checks.heats import time_in_heats
from coldchain_registry.bundle import Timing, Variant

MILLISECONDS = {"graphdef": 50, "onnx": 48, "litert": 40, "openvino": 44, "tfjs": 400}


def timed(megabytes, with_leader):
    """The heats and the times, on a machine that gets a fifth faster with each heat."""
    heats = []

    def time_together(names):
        times = {name: MILLISECONDS[name] * 0.8 ** len(heats) for name in names}
        heats.append(names)
        return {
            name: Timing(batch_size=1, threads=1, p50_ms=ms, p95_ms=2 * ms, per_second=1000 / ms, load_ms=1)
            for name, ms in times.items()
        }

    variants = {name: Variant(target=name, file=name, size_bytes=megabytes << 20) for name in MILLISECONDS}
    return heats, time_in_heats(variants, time_together, with_leader=with_leader)


def test_drift_between_heats_does_not_change_the_order():
    heats, timings = timed(250, with_leader=True)
    assert heats == [["onnx"], ["onnx", "litert"], ["litert", "openvino"], ["tfjs"], ["litert", "graphdef"]]
    for name in ("graphdef", "onnx", "litert", "openvino"):
        ms = MILLISECONDS[name]
        found = timings[name]
        assert (found.p50_ms, found.p95_ms, found.per_second) == pytest.approx((ms, 2 * ms, 1000 / ms), rel=1e-3)


@pytest.mark.parametrize(
    ("megabytes", "with_leader", "sizes"), [(1, True, [5]), (250, False, [1] * 5), (2000, True, [1] * 5)]
)
def test_how_many_are_loaded_together(megabytes, with_leader, sizes):
    assert [*map(len, timed(megabytes, with_leader)[0])] == sizes
