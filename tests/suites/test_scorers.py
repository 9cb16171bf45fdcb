import pytest

import corral_nb as cn
from corral_nb.suites.task import Attempt, Call

from helpers import weigh

exact, contains, number = cn.scorers.exact, cn.scorers.contains, cn.scorers.number


@pytest.mark.parametrize(
    ("scorer", "target", "right", "wrong"),
    [
        (exact, "Co", [" Co\n"], ["CO", "Co.", ""]),
        (exact, ["a", 0], ["a", "0"], ["b"]),
        (contains, "42", ["It is 42.", "42", "(42)", "K-42"], ["142", "42.5", "-42", "0.42", "42,000", ""]),
        (contains, "C2H6", ["It is C2H6."], ["C2H6O"]),
        (number(), "1200", ["1,200 g", "First 3, then 1.2e3"], ["1200, or 5", "-1200", "none"]),
        (number(tolerance=0.1), 1, ["1.1", "H2O weighs .9", "1 g mol-1", "1 m^2"], ["1.11", "\u22121"]),
    ],
)
def test_answers(scorer, target, right, wrong):
    task = cn.Task("t", "?", target=target)
    assert [answer for answer in right + wrong if scorer(Attempt(task, answer))] == right


@pytest.mark.parametrize("scorer", [exact, contains, number(), cn.scorers.expected_calls])
def test_a_missing_target_is_an_error_and_not_a_score(scorer):
    with pytest.raises(ValueError, match="target"):
        scorer(Attempt(cn.Task("t", "?"), "None"))


@pytest.mark.parametrize(
    "target",
    [
        [{"name": "weigh", "arguments": {"item": "a"}}, {"name": "weigh", "arguments": {"item": 1}}],
        '[{"name": "weigh", "arguments": {"item": "a"}}, {"name": "weigh", "arguments": {"item": 1}}]',
        "weigh('a'), weigh(item=1, unit='g')",
    ],
)
def test_expected_calls_in_any_order_with_defaults(target):
    def score(*arguments):
        calls = [Call("weigh", each) for each in arguments]
        return cn.scorers.expected_calls(Attempt(cn.Task("t", "?", target=target), "", calls, {}, [cn.tool(weigh)]))

    assert score({"item": 1.0}, {"item": "a", "unit": "g"}) == 1
    assert score({"item": "a"}) == score({"item": "a"}, {"item": "a"}) == score({"item": "a"}, {"item": True}) == 0
