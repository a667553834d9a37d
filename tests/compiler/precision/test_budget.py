import numpy as np
import pytest

from coldchain.compiler.precision.budget import Budget, judge_accuracy
from tests.models import normal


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
        ([[1, 1.1, -90], [0, 1, -90]], [[1.1, 1, -90], [0, 1, -90]], "top score moves"),
        ([1.0, 2], [1, np.nan], "NaN"),
        ([1.0, 2], [1.0], "shape"),
        ([1, 2, 3, 4], [1, 2, 3, 5], "error is 0.25"),
    ],
)
def test_each_way_to_miss_the_budget(expected, found, reason):
    check = judge_accuracy([(np.array(expected), np.array(found))], 0.05)
    assert check.verdict == "fail"
    assert reason in check.reason


def test_scores_that_tie_within_the_error_may_change_places():
    expected = np.float32([[1, 1.001, -9], [0, 5, -9], [5, 0, -9]])
    found = expected + np.float32([[0.01, -0.01, 0], [0, 0.01, 0], [-0.01, 0, 0]])
    check = judge_accuracy([(expected, found)], 0.05)
    assert (check.verdict, check.top1_agreement) == ("approximate", pytest.approx(2 / 3))


@pytest.mark.parametrize(("name", "normalized"), [("user_embedding", False), ("output_0", True)])
def test_an_embedding_has_no_top_score(name, normalized):
    expected, found = np.float32([[[1, 1.1, -90], [0, 1, -90]], [[1.1, 1, -90], [0, 1, -90]]])
    if normalized:
        expected, found = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (expected, found))
    check = judge_accuracy([(expected, found)], 0.05, name)
    assert (check.verdict, check.top1_agreement) == ("approximate", None)


@pytest.mark.parametrize(("count", "supported"), [(10, False), (200, True)])
def test_no_miss_among_few_samples_supports_no_small_budget(count, supported):
    classes = {str(number): {"class": np.array([number % 3])} for number in range(count)}
    check = Budget(0.05).judge(classes, classes, ["class"])["class"].check
    assert (check.verdict, check.supported, "too few" in check.reason) == ("approximate", supported, not supported)
