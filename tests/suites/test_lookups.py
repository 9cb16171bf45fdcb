import json
import sys

import httpx
import pytest

import corral_nb as cn

from helpers import ROOT, Scripted, call, make_study

DESCRIBE, READ = call("describe", book="a"), call("read", cell="A1")
RAN = []


def describe(book: str) -> str:
    """Describe a book. Call it first."""
    RAN.append("describe")
    return "It has one sheet."


def read(cell: str) -> str:
    """Read a cell."""
    RAN.append("read")
    return "42"


@pytest.fixture(autouse=True)
def _forget_calls():
    RAN.clear()


def suite_of(target='read("A1")', **options):
    usual = {
        "tools": [describe, read],
        "scorer": cn.scorers.expected_calls,
        "mode": "first_reply",
        "lookups": ["describe"],
    }
    return cn.Suite("sheets", tasks=[cn.Task("t", "Go.", target=target)], **usual | options)


@pytest.mark.parametrize("mode", ["first_reply", "agent"])
def test_a_model_that_looks_first_is_right(mode):
    model = Scripted(DESCRIBE, READ, "42")
    results = make_study(model, suite_of(mode=mode)).run()
    assert list(results.trials.score) == [1] and "It has one sheet." in str(model.requests[1])
    assert (["describe"] if mode == "first_reply" else ["describe", "read"]) == RAN
    assert list(results.calls.is_lookup) == [True, False] and results.design.lookups == ["describe"]
    assert results.confusion()[["expected", "called"]].values.tolist() == [["read", "read"]]
    assert "describe allowed on the way" in results.methods()


@pytest.mark.parametrize(
    ("target", "replies", "failure", "ran"),
    [
        ('read("A1")', [f"[{DESCRIBE}, {READ}]"], None, 0),
        ('read("A1")', [DESCRIBE, call("read", cell="B2")], "wrong_argument", 1),
        ('read("A1")', [DESCRIBE, "I will not."], "no_call", 1),
        ('describe("a")', [DESCRIBE, READ], None, 0),
        ('describe("b")', [DESCRIBE, call("describe", book="b")], "wrong_argument", 0),
        ('[describe("a"), read("A1")]', [DESCRIBE, READ], None, 1),
        ('[describe("a"), read("A1")]', [READ], "wrong_answer", 0),
        ([], [DESCRIBE, "Nothing to do."], None, 1),
        ([], [DESCRIBE], "max_steps", 3),
    ],
)
def test_the_first_reply_that_is_not_on_the_way_is_scored(target, replies, failure, ran):
    results = make_study(Scripted(*replies), suite_of(target), max_steps=3).run()
    assert list(results.trials.score) == [0 if failure else 1] and ["describe"] * ran == RAN
    assert list(results.failures()["kind"]) == ([failure] if failure else [])


def test_a_renamed_lookup_is_one_under_its_new_name_alone():
    level = cn.Variant("brief", rename={"describe": "outline"})
    for first, score in [(call("outline", book="a"), 1), (DESCRIBE, 0)]:
        assert list(make_study(Scripted(first, READ), suite_of(), levels=[level]).run().trials.score) == [score]


@pytest.mark.parametrize("replay", [None, False])
def test_stored_trials_follow_the_lookups_of_today(tmp_path, replay):
    model = Scripted(DESCRIBE, READ)

    def run(lookups):
        RAN.clear()
        results = make_study(
            cn.Model(model, reuse=True), suite_of(lookups=lookups), path=tmp_path / "s.db", replay=replay
        ).run()
        return results.trials.score.item(), len(model.requests), len(RAN)

    assert run([]) == (0, 1, 0)
    assert run(["describe"]) == (1, 2, 1)
    assert run(["describe"]) == (1, 2, 0 if replay is False else 1)
    assert run(["read"]) == (0, 2, 0)


def test_the_estimate_allows_for_a_second_request():
    one, two = (make_study(Scripted(), suite_of(lookups=lookups)).estimate() for lookups in ([], describe))
    assert two.input_tokens > 2 * one.input_tokens


def test_a_lookup_must_be_a_tool_that_can_run():
    with pytest.raises(ValueError, match=r"lookups names no tool 'descibe'.*describe, read"):
        suite_of(lookups="descibe")
    bodiless = [cn.Tool.from_schema(cn.tool(each).schema("full")) for each in (describe, read)]
    with pytest.raises(ValueError, match=r"describe has no body.*out of lookups"):
        make_study(Scripted(), suite_of(tools=bodiless)).run()


def test_a_judge_sees_what_a_lookup_gave():
    judge = Scripted("Grade: 1")
    make_study(Scripted(DESCRIBE, READ), suite_of(scorer=cn.scorers.judge(judge, "Is it right?"))).run()
    assert "It has one sheet." in str(judge.requests) and "A lookup" in str(judge.requests)


def test_only_a_servers_lookups_run_or_need_leave_to():
    tools = cn.mcp_tools([sys.executable, "-S", str(ROOT / "tests" / "mock_mcp.py")])
    model = Scripted(call("look"), call("append"))
    assert make_study(model, suite_of("append()", tools=tools, lookups="look")).run().trials.score.item() == 1
    assert "42" in model.requests[1]["messages"][-1]["content"]
    with pytest.raises(ValueError, match=r"not marked read-only: count\."):
        make_study(model, suite_of("append()", tools=tools, lookups="count")).run()


def test_your_own_agent_makes_the_lookups_and_no_other_call():
    def model(request):
        name, arguments = ("read", {"cell": "A1"}) if len(request["messages"]) > 1 else ("describe", {"book": "a"})
        return {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}

    def agent(trial):
        tools = [{"type": "function", "function": cn.tool(each).schema("full")} for each in (describe, read)]
        messages, headers = list(trial.messages), {"Authorization": f"Bearer {trial.api_key}"}
        while True:
            reply = httpx.post(
                f"{trial.base_url}/chat/completions", json={"messages": messages, "tools": tools}, headers=headers
            )
            message = reply.raise_for_status().json()["choices"][0]["message"]
            (made,) = message["tool_calls"]
            result = globals()[made["function"]["name"]](**json.loads(made["function"]["arguments"]))
            messages += [message, {"role": "tool", "tool_call_id": made["id"], "content": result}]

    assert make_study(model, suite_of(), agent=agent).run().trials.score.item() == 1 and RAN == ["describe"]
