import datetime
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.suites.targets import read_calls, stored_calls, tools_called
from corral_nb.suites.task import Attempt, Call

from helpers import weigh

exact, contains, number = cn.scorers.exact, cn.scorers.contains, cn.scorers.number


@pytest.mark.parametrize(
    ("scorer", "target", "right", "wrong"),
    [
        (exact, "Co", [" Co\n"], ["CO", "Co.", ""]),
        (exact, ["a", 0], ["a", "0"], ["b"]),
        (contains, "42", ["It is 42.", "42", "(42)", "K-42"], ["142", "42.5", "-42", "0.42", "42,000", ""]),
        (exact, 42.0, ["42", "42.0"], ["4"]),
        (exact, np.array(["Genoa", "Genova"]), ["Genova"], ["Gen"]),
        (contains, "C2H6", ["It is C2H6.", "C₂H₆", "是C2H6。"], ["C2H6O"]),
        (contains, "CO", ["COです"], ["CO₂", "Co"]),
        (contains, "北京", ["答案是北京。"], ["南京"]),
        (contains, "서울", ["서울입니다"], ["부산"]),
        (
            contains,
            2.0,
            ["2", "2.00", "2g", "答案是2个", "1, 2, 3", "5-2"],
            ["1/2", "2/3", "\u20132", "-$2", "m^2", "1.2.3", "02", "2f4"],
        ),
        (contains, "\u22123", ["-3", "是\u22123"], ["3", "5-3"]),
        (contains, "200", ["100 200 300", "1/2/200"], ["1,200", "200,000"]),
        (contains, "1234", ["1,234.", "1 234", "1{,}234"], ["1.234"]),
        (contains, "0042", ["No. 0042"], ["42"]),
        (contains, "12345678901234567890", ["12345678901234567890"], ["12345678901234567891"]),
        (contains, "4 g", ["重4 g。", "3-4 g"], ["-4 g", "0.4 g", "3/4 g", "4 gal"]),
        (number(), "1200", ["1,200 g", "First 3, then 1.2e3"], ["1200, or 5", "-1200", "none"]),
        (number(tolerance=0.1), 1, ["1.1", "H2O weighs .9", "1 g mol-1", "1 m^2"], ["1.11", "\u22121"]),
    ],
)
def test_answers(scorer, target, right, wrong):
    task = cn.Task("t", "?", target=target)
    assert [answer for answer in right + wrong if scorer(Attempt(task, answer))] == right


SPELLINGS = {
    7300: [r"\boxed{7{,}300}", r"$7\,300$", r"7,\!300", "7 300", "7\u202f300", "7'300", "7.3e3", r"7.3 \times 10^{3}", "7.3\u00d710³", "7.3 x 10^3", "7.3*10**3", "\uff17\uff13\uff10\uff10円", r"x\approx7300"],
    1234567.5: ["1,234,567.5", "12,34,567.5", "1.234.567,5", "1 234 567,5"],
    -12: ["-$12", r"-\$12", "$-12", "\u2212€12", "-US$12", "\u201312", "答案是-12。", "**-12**", "x=-12", r"-\mathbf{12}", r"\text{-12}"],
    12: ["12 m^2", "12 m²", "12 g mol⁻¹", "12 g mol-1", r"12\,\mathrm{s}^{-1}", "12 g of CO$_{2}$", r"12^\circ", "12%", "- 12", "答えは12です", "12.", "...12", "**12**"],
    0.75: ["3/4", "3 / 4", r"\frac{3}{4}", r"\dfrac34", "¾", ".75", "0,75", "0,750", "75e-2"],
    -1.5: ["-1 1/2", "-1½", r"-1\frac{1}{2}", r"-\frac{3}{2}", r"\frac{-3}{2}"],
    0.001: ["10^-3", "10^{-3}", "10⁻³", "10^(-3)", "1 \\cdot 10^{\u22123}", "1/10^3", "1/1,000"],
}  # fmt: skip


@pytest.mark.parametrize(("value", "text"), [(value, text) for value, texts in SPELLINGS.items() for text in texts])
def test_a_number_is_read_whole_in_answers_and_targets(value, text):
    assert number()(Attempt(cn.Task("t", "?", target=value), f"After 9 steps: {text}")) == 1
    assert number()(Attempt(cn.Task("t", "?", target=text), str(value))) == 1


@pytest.mark.parametrize(
    "answer", ["3-5", "3\u20135", "$3-$5", "3%-5%", "3°-5°", "(3,5)", "1,3,5", "1/3/5", "3\uff0c5", "so\u20145"]
)
def test_ranges_lists_and_dates_end_in_their_last_number(answer):
    assert number()(Attempt(cn.Task("t", "?", target=5), answer)) == 1


@pytest.mark.parametrize("answer", [r"\sqrt{2}", "√2", r"2\pi", "1.2.2", "2/0", "2^9999999999", "2e99999999", "2" * 50_000, "1,1" * 20_000], ids=lambda text: text[:12])  # fmt: skip
def test_a_piece_of_a_number_does_not_pass(answer):
    assert number()(Attempt(cn.Task("t", "?", target=2), answer)) == 0


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.sampled_from(["{:,f}", "{:f}", "{:.15e}"]))
def test_any_printed_number_reads_back(digits, places, style):
    value = digits / 10**places
    assert number()(Attempt(cn.Task("t", "?", target=value), f"共{style.format(value)}元。")) == 1


@given(st.lists(st.sampled_from([*"0129.,-/^e_ {}$½²x", r"\frac", "10"]), max_size=12).map("".join))
def test_no_answer_breaks_a_scorer(answer):
    attempt = Attempt(cn.Task("t", "?", target=1), answer)
    assert {number()(attempt), contains(attempt)} <= {0, 1}


@pytest.mark.parametrize("target", [None, math.nan, " "])
@pytest.mark.parametrize("scorer", [exact, contains, number(), cn.scorers.expected_calls])
def test_a_missing_target_is_an_error_and_not_a_score(scorer, target):
    task = cn.Task("t", "?", target=target)
    with pytest.raises(ValueError, match="target"):
        scorer(Attempt(task, "None"))
    with pytest.raises(ValueError, match="target"):
        scorer.check_task(task, [])


@pytest.mark.parametrize(
    ("scorer", "target", "message"),
    [
        (number(), "many", "not one number"),
        (number(), "3 or 4", "not one number"),
        (number(), "1.5 million", "not one number"),
        (cn.scorers.expected_calls, "way(item='a')", "'way'.*choose from: weigh"),
        (cn.scorers.expected_calls, "way('a')", "no call of its tools"),
        (cn.scorers.expected_calls, "weigh(thing='a')", "does not fit weigh"),
        (cn.scorers.expected_calls, "weigh(1)", "does not fit weigh.*string"),
        (cn.scorers.expected_calls, Call("weigh", {"item": datetime.date.min}), "no JSON value"),
    ],
)
def test_a_target_that_nothing_right_could_match_is_refused(scorer, target, message):
    with pytest.raises(ValueError, match=message):
        scorer.check_task(cn.Task("t", "?", target=target), [cn.tool(weigh)])


@pytest.mark.parametrize("name", ["get-book", "shop.get", "shop/get", "2fa"])
def test_a_target_calls_a_tool_by_any_name(name):
    properties = {"id": {"type": "string"}, "page": {"type": "integer", "default": None}}
    tools = [cn.Tool.from_schema({"name": name, "parameters": {"properties": properties}})]
    nested = {"type": "function", "function": {"name": name, "arguments": '{"id": "a-b(\\"c"}'}}
    for target in (rf"""[{name}("a-b(\"c", page=None)]""", nested):
        task = cn.Task("t", "?", target=target)
        cn.scorers.expected_calls.check_task(task, tools)
        assert cn.scorers.expected_calls(Attempt(task, "", [Call(name, {"id": 'a-b("c'})], {}, tools)) == 1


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


@pytest.mark.parametrize(
    "target",
    [
        {"type": "function", "function": {"name": "get_tide", "arguments": '{"port": "Ys"}'}},
        [{"name": "get_tide", "kwargs": {"port": "Ys"}}],
        '{"name": "get_tide", "input": {"port": "Ys"}}',
        'get_tide(port="Ys")',
    ],
)
def test_a_stored_target_is_read_as_the_scorer_reads_it(target):
    assert stored_calls(target, ["get_tide"]) == read_calls(cn.Task(1, "?", target=target), [])
    assert stored_calls(target, ["get_tide"]) == [Call("get_tide", {"port": "Ys"})]
    assert tools_called(target, ["get_tide", "name"]) == {"get_tide"}


def test_what_is_no_call_of_an_offered_tool_is_not_read_as_one():
    assert [stored_calls(target, ["f"]) for target in ("g(3)", "Ca(OH)2", 42, None, {"name": "f", "age": 3})] == [
        []
    ] * 5
    assert tools_called([{"math.sum": {"a": [1]}}], ["math_sum", "other"]) == {"math_sum"}
    with pytest.raises(ValueError, match="no call"):
        read_calls(cn.Task(1, "?", target={"name": "f", "values": {"a": 1}}), [])


@pytest.mark.parametrize("scorer", [cn.scorers.contains, cn.scorers.number()])
def test_a_number_of_millions_matches_either_reading(scorer):
    targets = [1_500_000, 1.5, 1500, 1_000_000]
    assert [scorer(Attempt(cn.Task(1, "?", target=target), "About 1.5 Million.")) for target in targets] == [1, 1, 0, 0]
