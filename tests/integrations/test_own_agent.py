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

from helpers import make_suite, weigh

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


def langchain_agent(trial):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="any", base_url=trial.base_url, api_key=trial.api_key, streaming=True)
    return (
        create_agent(model, [weigh], system_prompt="Be brief.")
        .invoke({"messages": trial.messages})["messages"][-1]
        .content
    )


async def openai_agent(trial):
    import agents

    client = openai.AsyncOpenAI(base_url=trial.base_url, api_key=trial.api_key)
    agent = agents.Agent(
        "grocer", tools=[agents.function_tool(weigh)], model=agents.OpenAIChatCompletionsModel("any", client)
    )
    return (
        await agents.Runner.run(agent, trial.prompt, run_config=agents.RunConfig(tracing_disabled=True))
    ).final_output


async def pydantic_agent(trial):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("any", provider=OpenAIProvider(base_url=trial.base_url, api_key=trial.api_key))
    async with Agent(model, tools=[weigh]).run_stream(trial.prompt) as result:
        return await result.get_output()


@pytest.mark.parametrize("agent", [plain, langchain_agent, openai_agent, pydantic_agent])
def test_an_agent_reads_two_levels_differently_and_a_second_run_pays_nothing(agent, study_of, llm):
    study = study_of(agent)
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


def responses_agent(trial):
    return openai.OpenAI(base_url=trial.base_url, api_key=trial.api_key).responses.create(model="any", input="Hi.")


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (lambda trial: "42", "never called its address"),
        (lambda trial: 1 / 0, r"(?s)Traceback.*ZeroDivisionError"),
        (lambda trial: plain(trial, tools=TOOLS[1:]), r"none of the suite's tools \(weigh\)"),
        (responses_agent, "OpenAIChatCompletionsModel"),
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
