import numpy as np
import pytest

from coldchain.compiler.checks.compare.accuracy import judge_accuracy, write_calibration
from coldchain.compiler.probe_file import Probe, read_probes, write_probes
from coldchain_registry.bundle import Contract, TensorSpec
from tests.models import normal

SPEC = TensorSpec(tensor="x:0", dtype="float32", shape=(None, 2))
CONTRACT = Contract(inputs={"x": SPEC}, outputs={"y": SPEC})


def test_calibration_sees_the_same_half_however_the_samples_are_ordered_or_repeated(tmp_path):
    def half(rows):
        probes = [Probe("sample", {"x": rows}, {"y": rows}), Probe("synthetic", {"x": -rows}, {"y": -rows})]
        write_probes(tmp_path / "reference.npz", probes)
        write_calibration(tmp_path / "reference.npz", CONTRACT, tmp_path / "half.npz")
        return sorted(probe.inputs["x"][0].tolist() for probe in read_probes(tmp_path / "half.npz", CONTRACT))

    rows = normal(10, 2)
    assert len(half(rows)) == 5
    assert all(row in rows.tolist() for row in half(rows))
    assert half(np.concatenate([rows[::-1], rows])) == half(rows)


def test_the_error_is_measured_against_the_spread_and_not_the_size():
    expected = np.float32([99, 101] * 4)
    check = judge_accuracy([(expected, expected + 0.25)], 0.3)
    assert (check.verdict, check.scaled_error) == ("approximate", 0.25)
    assert judge_accuracy([(expected, expected + 0.25)], 0.2).verdict == "fail"


def test_equal_values_are_still_only_approximate():
    assert judge_accuracy([(normal(2, 3), normal(2, 3))], 0.05).verdict == "approximate"


@pytest.mark.parametrize(
    ("expected", "found", "reason"),
    [
        ([[1, 1.001, -9]], [[1.001, 1, -9]], "top score moves"),
        ([1.0, 2], [1, np.nan], "NaN"),
        ([1.0, 2], [1.0], "shape"),
        ([1, 2, 3, 4], [1, 2, 3, 5], "error is 0.25"),
    ],
)
def test_each_way_to_miss_the_budget(expected, found, reason):
    check = judge_accuracy([(np.array(expected), np.array(found))], 0.05)
    assert check.verdict == "fail"
    assert reason in check.reason
