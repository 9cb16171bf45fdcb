"""A user's own agent, which calls the study's address with its own client."""

import asyncio
import itertools
import json
import threading
import uuid

import httpx
import openai
import pytest

import corral_nb as cn
from corral_nb.integrations.own_agent.documentation import documented
from corral_nb.suites.transcript import Transcript

from helpers import Scripted, make_study, make_suite, weigh

LEVELS = ["minimal", "detailed"]
PARAMETERS = {"type": "object", "properties": {"item": {"type": "string", "description": "Its own words."}}}
TOOLS = [
    {"type": "function", "function": {"name": "weigh", "description": "Its own words.", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "greet", "description": "Not the suite's."}},
]


def reader(request):
    """It weighs only if the documentation says how the scale reads, and then repeats the result."""
    if (last := request["messages"][-1])["role"] == "tool":
        return last["content"]
    if "whole grams" not in json.dumps(request.get("tools")):
        return "No idea."
    function = {"name": "weigh", "arguments": json.dumps({"item": last["content"]})}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": function}],
    }


@pytest.fixture
def study_of(llm):
    llm.script = reader

    def make(agent, suite=None, model="mock", **options):
        model = cn.Model(f"endpoint/{model}", api_base=llm.url, api_key="provider-key-123", price=(0, 50_000))
        return cn.Study(suite or make_suite(), model, agent=agent, **{"levels": LEVELS, "repeats": 1, **options})

    return make


def post(trial, messages, **fields):
    body = {"model": "any", "messages": messages, "tools": TOOLS, **fields}
    headers = {"Authorization": f"Bearer {trial.api_key}"}
    return httpx.post(f"{trial.base_url}/chat/completions", json=body, headers=headers, trust_env=False, verify=False)


def plain(trial, system="Be brief.", result=lambda: "42", **fields):
    messages = [{"role": "system", "content": system}, *trial.messages]
    while (reply := post(trial, messages, **fields).raise_for_status().json()["choices"][0]["message"]).get(
        "tool_calls"
    ):
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result()}]
    return reply["content"]


def test_an_agent_reads_two_levels_differently_and_a_second_run_pays_nothing(study_of, llm):
    study = study_of(plain)
    results = study.run()
    assert results.summary()["score"].tolist() == [0, 1] and len(llm.requests) == 6
    assert "[BRIEF]" not in str(llm.requests) and "What to weigh" in str(llm.requests)
    for trial in results.trials.query("level == 'detailed'").itertuples():
        *_, asked, observed, _ = results.transcript(trial.key)
        assert (asked["calls"][0]["arguments"]["item"], observed["content"]) == (f"Weigh pear {trial.task[1]}.", "42")
        assert (trial.steps, trial.calls, trial.output_tokens) == (2, 1, 40)
    assert (len(study.run().plans()), len(llm.requests)) == (1, 6)


def test_only_the_documentation_changes(study_of, llm):
    study_of(lambda trial: plain(trial, temperature=0, tool_choice="auto"), make_suite(1), levels="brief").run()
    (request,) = llm.requests
    assert (request["temperature"], request["tool_choice"], request["tools"][1]) == (0, "auto", TOOLS[1])
    assert request["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weigh pear 0."},
    ]
    assert request["tools"][0]["function"]["parameters"]["properties"] == {"item": {"type": "string", "description": "What to weigh."}}  # fmt: skip


def test_prose_reaches_nested_arguments_however_the_agent_writes_them():
    box = {"type": "object", "title": "Box", "description": "Old.", "properties": {"size": {"description": "Old."}, "inner": {"$ref": "#/$defs/Box"}}}  # fmt: skip
    theirs = {"$defs": {"Box": box}, "properties": {"boxes": {"anyOf": [{"items": {"$ref": "#/$defs/Box"}}, {"type": "null"}]}}}  # fmt: skip
    ours = {
        "properties": {"boxes": {"description": "All.", "items": {"properties": {"size": {"description": "In cm."}}}}}
    }
    sent = documented(
        {"function": {"name": "f", "parameters": theirs}}, {"f": {"description": "New.", "parameters": ours}}
    )
    parameters = sent["function"]["parameters"]
    assert "Old." not in str(sent) and box["description"] == "Old." and parameters["$defs"]["Box"]["title"] == "Box"
    assert parameters["properties"]["boxes"]["description"] == "All."
    assert parameters["$defs"]["Box"]["properties"]["size"] == {"description": "In cm."}


def test_trials_run_side_by_side_and_a_key_ends_with_its_trial(study_of):
    together, seen = threading.Barrier(4, timeout=30), []

    def agent(trial):
        together.wait()
        seen.append(trial)
        return plain(trial, result=lambda: trial.state["own"])

    suite = make_suite(4, setup=lambda task: {"own": task.id}, scorer=lambda attempt: attempt.answer == attempt.task.id)
    assert study_of(agent, suite, levels="detailed").run().trials["score"].tolist() == [1] * 4
    assert post(seen[0], seen[0].messages).status_code == 401 and "provider-key" not in str(
        [vars(trial) for trial in seen]
    )


def test_an_async_agent_may_block(study_of):
    async def agent(trial):
        await asyncio.sleep(0)
        return plain(trial)

    assert study_of(agent).run().summary()["score"].tolist() == [0, 1]


def embedding_agent(trial):
    return openai.OpenAI(base_url=trial.base_url, api_key=trial.api_key).embeddings.create(model="any", input="Hi.")


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (lambda trial: "42", "never called its address"),
        (lambda trial: 1 / 0, r"(?s)Traceback.*ZeroDivisionError"),
        (lambda trial: plain(trial, tools=TOOLS[1:]), r"none of the suite's tools \(weigh\)"),
        (embedding_agent, "/v1/embeddings.*Responses"),
        (lambda trial: plain(trial, logprobs=True), "logprobs"),
        (lambda trial: plain(trial, api_base="http://127.0.0.1:1"), "'api_base', which is not passed on"),
        (lambda trial: post(trial, trial.messages), "returned a Response"),
    ],
)
def test_an_agent_that_no_level_could_reach_stops_the_run(agent, words, study_of):
    study = study_of(agent)
    with pytest.raises(RuntimeError, match=words):
        study.run()
    assert len(study.results.trials) == 0


def test_an_error_after_a_reply_is_the_agents_failure_and_is_shown(study_of):
    with pytest.warns(UserWarning, match=r"(?s)failed in 2 trials.*Traceback.*ValueError"):
        results = study_of(lambda trial: int(plain(trial))).run()
    assert results.trials[["status", "score"]].to_numpy().tolist() == [["agent_error", 0]] * 2 + [["ok", 1]] * 2
    assert "ValueError" in str(results.transcript(results.trials["key"][0]))


@pytest.mark.filterwarnings("ignore:.*no score")
@pytest.mark.parametrize(("fault", "status"), [("400", "provider_error"), ("context", "context_overflow")])
def test_a_fault_that_the_agent_swallows_is_not_its_answer(fault, status, study_of):
    def agent(trial):
        post(trial, trial.messages)
        return "42"

    trials = study_of(agent, model=f"mock@fault={fault}", levels="brief").start().wait().trials
    assert set(trials["status"]) == {status} and trials["score"].sum() == 0


@pytest.mark.filterwarnings("ignore:The (run stopped|agent failed)")
@pytest.mark.parametrize(
    ("limit", "statuses", "requests"),
    [({"max_steps": 3}, ["max_steps"], 3), ({"max_cost": 2}, [], 2), ({"timeout": 1}, ["agent_error"], 1)],
)
def test_limits_end_a_runaway_agent(limit, statuses, requests, study_of, llm, monkeypatch):
    monkeypatch.setattr("corral_nb.integrations.own_agent.trial.SECONDS_TO_UNWIND", 0)
    release = threading.Event()

    def agent(trial):
        while not release.is_set():
            post(trial, trial.messages)
            release.wait(30 if "timeout" in limit else 0.01)

    trials = study_of(agent, make_suite(1), levels="brief", **limit).run().trials
    release.set()
    assert (trials["status"].tolist(), len(llm.requests)) == (statuses, requests)


@pytest.mark.parametrize(
    "varying", [lambda day: f"Today is January {day}, 2027.", lambda day: f"Session {uuid.uuid4()}"]
)
def test_a_date_or_an_id_in_its_requests_stops_before_paying(varying, study_of, llm):
    days = itertools.count(1)
    study = study_of(lambda trial: plain(trial, system=varying(next(days))), levels="minimal")
    study.run()
    with pytest.raises(RuntimeError, match=r"a date.*replay=False.*replay=True"):
        study.run()
    assert (len(study.replace(replay=False).run().trials), len(llm.requests)) == (2, 2)
    assert (len(study.replace(replay=True).run().trials), len(llm.requests)) == (2, 4)


def test_an_edit_to_the_agent_is_paid_for_from_there(study_of, llm):
    study_of(plain, levels="detailed").run()
    edited = study_of(lambda trial: plain(trial, result=lambda: "41"), levels="detailed")
    assert (edited.run().trials["score"].tolist(), len(llm.requests)) == ([0, 0], 6)


def test_in_first_reply_mode_the_agent_executes_nothing(study_of):
    suite = make_suite(mode="first_reply", scorer=lambda attempt: len(attempt.calls))
    results = study_of(lambda trial: plain(trial, result=lambda: pytest.fail("executed")), suite).run()
    assert results.summary()["score"].tolist() == [0, 1] and set(results.trials["status"]) == {"ok"}


def test_early_stopping_and_ablate_work(study_of):
    study = study_of(plain, make_suite(60), early_stop=0.1)
    assert study.run().trials["task"].nunique() == 20
    effects = cn.ablate(study_of(plain, make_suite(6), levels="detailed")).effects
    assert effects.query("decision == 'helps'")["text"].tolist() == ["The scale reads whole grams."]


def test_two_agents_in_one_file_keep_their_own_results(study_of):
    def careless(trial):
        return plain(trial, result=lambda: "41")

    good, bad = study_of(plain, levels="detailed"), study_of(careless, levels="detailed")
    good.run()
    bad.run()
    assert [study.results.trials["score"].sum() for study in (good, bad)] == [2, 0]
    assert good.replace(replay=False, repeats=2).run().trials["score"].sum() == 4


def test_an_agent_may_answer_some_tasks_without_the_model(study_of):
    study = study_of(lambda trial: "42" if "pear 0" in trial.prompt else plain(trial), levels="detailed")
    assert study.run().trials[["score", "steps"]].to_numpy().tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(("retries", "status"), [(0, "provider_error"), (9, "ok")])
def test_a_client_that_gives_up_waiting_gets_no_score_and_its_retry_is_not_paid_for(retries, status, study_of, llm):
    def agent(trial):
        client = openai.OpenAI(base_url=trial.base_url, api_key=trial.api_key, timeout=0.5, max_retries=retries)
        return (
            client.chat.completions.create(model="any", messages=trial.messages, tools=TOOLS).choices[0].message.content
        )

    trials = study_of(agent, make_suite(1), model="mock@latency=2", levels="brief").start().wait().trials
    assert (trials["status"].tolist(), trials["steps"].tolist(), len(llm.requests)) == ([status], [1], 1)


def tool(name, description="Weigh something.", **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    written = [{"id": f"c{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": written}


def calls_suite(tools=(weigh,), target='weigh("pear")', **options):
    tasks = [cn.Task("t", "Weigh a pear.", target=target)]
    return cn.Suite("pears", tools=tools, tasks=tasks, scorer=cn.scorers.expected_calls, **options)


@pytest.mark.parametrize("mode", ["agent", "first_reply"])
def test_a_call_of_the_agents_own_tool_is_no_wrong_call(mode):
    model = Scripted(calling(("greet", {})), calling(("weigh", {"item": "pear"})), "42")
    results = make_study(model, calls_suite(mode=mode), agent=plain).run()
    assert results.trials[["score", "calls"]].to_numpy().tolist() == [[1, 1]]
    assert Transcript(results.transcript(results.trials["key"][0])).replies[0].text == "[the agent's own tool] greet()"


def test_a_call_of_another_tasks_tool_is_a_wrong_call():
    def greet():
        """Greet."""

    tasks = [cn.Task(1, "Weigh.", target='weigh("pear")', tools=[weigh]), cn.Task(2, "Hi.", target="greet()", tools=[greet])]  # fmt: skip
    suite = cn.Suite("s", tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    model = Scripted(calling(("greet", {})), calling(("weigh", {"item": "pear"})))
    assert make_study(model, suite, agent=plain).run().trials.sort_values("task")["score"].tolist() == [0, 1]


ITEM = {"item": {"type": "string", "description": "What to weigh."}}
WEIGH = cn.Tool.from_schema(tool("weigh", **ITEM))
NESTED = cn.Tool.from_schema(tool("weigh", order={"type": "object", "properties": ITEM}))


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (WEIGH, tool("mcp__lab__weigh", item={}), {"item": "pear"}),
        (WEIGH, tool("weigh", __arg1={}), {"__arg1": "pear"}),
        (WEIGH, tool("weigh", item={}, why={}), {"item": "pear", "why": "Asked."}),
        (WEIGH, tool("weigh", input={"properties": {"item": {}}}), {"input": {"item": "pear"}}),
        (NESTED, tool("weigh", item={}), {"item": "pear"}),
    ],
)
def test_a_tool_is_reached_under_a_prefix_or_with_other_arguments(ours, theirs, arguments):
    model = Scripted(calling((theirs["function"]["name"], arguments)))
    suite = calls_suite([ours], 'weigh("pear")' if ours is WEIGH else 'weigh({"item": "pear"})', mode="first_reply")
    results = make_study(model, suite, levels="full", agent=lambda trial: plain(trial, tools=[theirs])).run()
    assert results.trials["score"].tolist() == [1] and "What to weigh." in json.dumps(model.requests)


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([tool("a_weigh", item={}), tool("b_weigh", item={})], "a_weigh and b_weigh"),
        ([tool("undo_weigh", "Undo it.", item={}, unit={})], "undo_weigh.*not clear"),
        ([tool("weigh", thing={}, unit={})], "thing, unit.*item, unit"),
        ([tool("transfer_to_weigh", "Hand over.")], "none of the suite's tools"),
    ],
)
def test_a_tool_that_only_may_be_the_suites_stops_the_run(tools, words):
    with pytest.raises(RuntimeError, match=words):
        make_study(Scripted(), agent=lambda trial: plain(trial, tools=tools)).run()


@pytest.mark.parametrize("system", ["Be brief.", "Tools:\n- weigh: The scale reads\nwhole grams."])
def test_a_level_is_not_enough_if_the_agents_prompt_repeats_what_it_hides(system):
    model = Scripted(calling(("weigh", {"item": "pear"})), "42")
    results = make_study(model, levels=LEVELS, agent=lambda trial: plain(trial, system=system)).run()
    minimal, detailed = results.conditions
    is_repeated = "grams" in system
    assert results.evidence(minimal, [detailed]).holds != is_repeated
    assert ("own prompt repeats" in str(results)) == is_repeated


@pytest.mark.filterwarnings("ignore:.*no score")
def test_a_crash_before_any_reply_is_no_score(study_of):
    study = study_of(lambda trial: 1 / 0 if "pear 0" in trial.prompt else plain(trial), levels="detailed")
    trials = study.run().trials.sort_values("task")
    assert trials["status"].tolist() == ["setup_error", "ok"] and trials["score"].isna().tolist() == [True, False]


def test_a_replay_in_which_a_tool_brings_the_agent_down_keeps_the_stored_scores(study_of, llm):
    database = {"pear": "42"}
    study = study_of(lambda trial: plain(trial, result=lambda: database["pear"]), levels="detailed")
    study.run()
    database.clear()
    with pytest.warns(UserWarning, match=r"weigh now fails.*KeyError.*replay=True"):
        assert (study.run().trials["score"].tolist(), len(llm.requests)) == ([1, 1], 4)
    with pytest.warns(UserWarning, match="failed in 2 trials"):
        assert study.replace(replay=True).run().trials["score"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("given", "sent", "expected"), [({}, {}, None), ({}, {"temperature": 0}, 0), ({"temperature": 1}, {"temperature": 0}, 1)]
)  # fmt: skip
def test_only_a_temperature_that_somebody_chose_is_sent_and_reported(given, sent, expected, llm):
    llm.script, model = reader, cn.Model("endpoint/m", api_base=llm.url, **given)
    study = make_study(model, path="study.db", agent=lambda trial: plain(trial, **sent))
    for _ in range(2):
        assert ("m." if expected is None else f"m (temperature {expected}).") in study.run().methods()
    assert [request.get("temperature") for request in llm.requests] == [expected] * 2
