"""Every op that a target takes gives TensorFlow's result in that target's runtime, or the call is declined."""

import random
from collections import Counter
from contextlib import closing

import pytest

from coldchain import Refused
from coldchain.compiler.passes.lowering.decompositions import DECOMPOSITIONS
from coldchain.compiler.targets.domain.tested_ops import STRUCTURAL_OPS, TESTED_OPS
from coldchain.compiler.targets.tfjs.writer import OPS
from tests.compiler.targets.conformance.running import RAISED, RIGHT, WRONG, graph_of, outcomes, runtime_child
from tests.compiler.targets.conformance.table import REFUSED, ROWS
from tests.compiler.targets.converting import TARGETS

pytestmark = pytest.mark.usefixtures("worker")

ROWS_IN_A_FILE = 12
HARDEST = [
    *("ResizeNearestNeighbor/fixed size", "Bucketize/one-hot", "GreaterEqual/constant", "MulNoNan", "Max"),
    *("FloorDiv/constant", "FloorMod/hash of int32", "StridedSlice/back", "StatelessWhile/LSTM", "NonMaxSuppressionV3"),
    *("Log/of a sigmoid", "Rsqrt/UnitNormalization", "MatMul/after a logarithm", "StatelessWhile/hash of int64"),
]


@pytest.fixture(scope="module")
def child():
    with closing(runtime_child()) as started:
        yield started


def taken(target):
    return [name for name in ROWS if name not in REFUSED[target]]


def outcomes_in_few_files(rows, target, child):
    """Some rows are taken only apart: one 2D real FFT keeps all of a file's complex tensors from being lowered."""
    try:
        return outcomes(rows, target, child)
    except Refused:
        return [outcome for row in rows for outcome in outcomes([row], target, child)]


def assert_conforming(rows, target, child, answered):
    groups = [rows[start : start + ROWS_IN_A_FILE] for start in range(0, len(rows), ROWS_IN_A_FILE)]
    found = [outcome for group in groups for outcome in outcomes_in_few_files(group, target, child)]
    faults = [item for item in found if item.kind == WRONG or (item.call == 0 and item.kind != RIGHT)]
    assert not faults, "\n".join(map(str, faults))
    kinds = Counter(item.kind for item in found)
    print(f"{target}: {len(rows)} rows, {dict(kinds)}")
    assert kinds[RIGHT] >= answered * len(found), kinds


def test_every_op_that_a_target_may_take_has_a_row():
    with_rows = {ROWS[name].op for target in TARGETS for name in taken(target)}
    assert with_rows == TESTED_OPS
    assert (OPS | DECOMPOSITIONS.keys()) - STRUCTURAL_OPS <= TESTED_OPS


@pytest.mark.parametrize("target", TARGETS)
def test_the_hardest_rows_and_a_seeded_sample(target, child):
    others = random.Random(target).sample(taken(target), 10)
    assert_conforming([ROWS[name] for name in dict.fromkeys([*HARDEST, *others])], target, child, 0.75)


def test_openvino_keeps_the_sign_of_an_angle_among_complex_tensors_of_its_own(child):
    assert_conforming([ROWS["RFFT2D"], ROWS["Angle"]], "openvino", child, 0.5)


@pytest.mark.slow
def test_each_row_holds_the_op_that_it_is_named_after():
    assert [name for name, row in ROWS.items() if row.op not in graph_of([row]).op_counts()] == []


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_row(target, child):
    assert_conforming([ROWS[name] for name in taken(target)], target, child, 0.85)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_every_row_at_fixed_sizes(target, child):
    """Most of the calls that are left hold NaN or an infinity, so more are declined."""
    assert_conforming([ROWS[name].at_fixed_sizes() for name in taken(target)], target, child, 0.8)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_rows_that_are_passed_over_are_refused(target, child):
    def is_refused(row):
        try:
            return outcomes([row], target, child)[0].kind == RAISED  # which the export's check refuses
        except Refused:
            return True

    assert [name for name in REFUSED[target] if not is_refused(ROWS[name])] == []
