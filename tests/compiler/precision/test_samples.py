import numpy as np
import pytest

from coldchain.compiler.precision.samples import split_samples, write_calls
from coldchain.compiler.probe_file import Probe, read_inputs, write_probes
from coldchain_registry.bundle import Contract, TensorSpec
from coldchain_registry.errors import Refused
from tests.models import normal

SPEC = TensorSpec(tensor="x:0", dtype="float32", shape=(None, 2))
CONTRACT = Contract(inputs={"x": SPEC}, outputs={"y": SPEC})
ROWS = normal(20, 2)


@pytest.fixture
def split(tmp_path):
    def of(rows, seed=0):
        probes = [Probe("sample", {"x": rows}, {"y": rows}), Probe("synthetic", {"x": -rows}, {"y": -rows})]
        write_probes(tmp_path / "reference.npz", probes)
        return split_samples(tmp_path / "reference.npz", CONTRACT, seed)

    return of


def test_each_sample_is_in_one_part_however_they_are_ordered_or_repeated(split):
    parts = split(ROWS)
    assert [len(part) for part in vars(parts).values()] == [5, 5, 10]
    assert len({*parts.calibrate, *parts.choose, *parts.judge}) == 20
    assert split(np.concatenate([ROWS[::-1], ROWS])) == parts


def test_no_seed_shows_the_search_a_sample_that_judges(split):
    first, second = split(ROWS, seed=0), split(ROWS, seed=1)
    assert first.judge == second.judge
    assert set(first.calibrate) != set(second.calibrate)


def test_repeats_do_not_make_up_for_too_few_samples(split):
    with pytest.raises(Refused, match="8 or more different real inputs, and there are 4"):
        split(np.tile(ROWS[:4], (5, 1)))


def test_a_part_is_written_in_batches_with_no_other_sample(split, tmp_path):
    parts = split(ROWS)
    calls = write_calls(tmp_path / "reference.npz", CONTRACT, parts.choose, tmp_path / "calls.npz", batch_size=2)
    batches = [probe.inputs["x"] for probe in read_inputs(calls.file, CONTRACT)]
    assert [len(batch) for batch in batches] == [2, 2, 1]
    assert sorted(key for keys in calls.keys for key in keys) == sorted(parts.choose)
    assert all(row in ROWS.tolist() for row in np.concatenate(batches).tolist())
