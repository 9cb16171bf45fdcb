"""Real SDKs, as agents and as writers of logs. They are slow to import, so all their tests are in this file."""

import functools
import json
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from aiohttp import web

import corral_nb as cn
from corral_nb.tools.prose import sentences

import logged
from helpers import ROOT, Scripted, make_study, make_suite, serving, weigh

SYSTEM = "Be brief."
PARAMETERS = {"type": "object", "properties": {"item": {"type": "string"}}}
FUNCTION = {"type": "function", "name": "weigh", "description": "Weigh something.", "parameters": PARAMETERS}
ANTHROPIC_TOOL = {"name": "weigh", "description": "Weigh something.", "input_schema": PARAMETERS}


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


def address(trial):
    return {"base_url": trial.base_url, "api_key": trial.api_key}


def calling(name, arguments, id="c1", **more):
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function, **more}]}  # fmt: skip


async def openai_agents(trial, stream):
    import agents

    config = agents.RunConfig(model_provider=agents.OpenAIProvider(**address(trial)), tracing_disabled=True)
    agent = agents.Agent("grocer", instructions=SYSTEM, tools=[agents.function_tool(weigh)])
    if not stream:
        return (await agents.Runner.run(agent, trial.prompt, run_config=config)).final_output
    result = agents.Runner.run_streamed(agent, trial.prompt, run_config=config, auto_previous_response_id=True)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def pydantic_ai(trial, stream, name="openai:gpt-4o", **options):
    from pydantic_ai import Agent
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    model = infer_model(name, lambda provider: infer_provider_class(provider)(**address(trial)))
    agent = Agent(model, instructions=SYSTEM, tools=[weigh], **options)
    if not stream:
        return (await agent.run(trial.prompt)).output
    async with agent.run_stream(trial.prompt) as result:
        return await result.get_output()


async def pydantic_ai_on_anthropic(trial, stream):
    return await pydantic_ai(trial, stream, "anthropic:claude-sonnet-5-5")


def langchain(model, trial):
    from langchain.agents import create_agent

    return create_agent(model, [weigh], system_prompt=SYSTEM).invoke({"messages": trial.messages})["messages"][-1].text


async def langchain_on_openai(trial, stream):
    from langchain_openai import ChatOpenAI

    return langchain(ChatOpenAI(model="any", streaming=stream, **address(trial)), trial)


async def langchain_on_anthropic(trial, stream):
    from langchain_anthropic import ChatAnthropic

    return langchain(ChatAnthropic(model="any", streaming=stream, **address(trial)), trial)


async def anthropic_runner(trial, stream, tool=weigh, **client):
    """It continues a thread, and sends only what is new."""
    messages = anthropic.Anthropic(**address(trial), **client).beta.messages
    options = {"model": "any", "max_tokens": 99, "system": SYSTEM, "tools": [anthropic.beta_tool(tool)]}
    return messages.tool_runner(messages=trial.messages, stream=stream, **options).until_done().content[0].text


def as_agent(function, stream=False, **options):
    async def agent(trial):
        return await function(trial, stream, **options)

    return agent


def reasoner(request):
    """It weighs only if the documentation says how the scale reads, and goes on only from its own reasoning."""
    *_, asked, last = request["messages"]
    if last["role"] == "tool":
        is_own = asked.get("reasoning_content") == "Hm." and asked["tool_calls"][0].get("extra_content") == "signed"
        return last["content"] if is_own and request["messages"][0]["content"] == SYSTEM else "I forgot."
    if "whole grams" not in json.dumps(request["tools"]):
        return "No idea."
    return {**calling("weigh", {"item": "pear", "unit": "g"}, extra_content="signed"), "reasoning_content": "Hm."}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "function",
    [openai_agents, pydantic_ai, pydantic_ai_on_anthropic, langchain_on_openai, langchain_on_anthropic, anthropic_runner],
)  # fmt: skip
def test_an_sdk_runs_a_study_with_its_default_api_and_a_second_run_sends_nothing(function, stream, llm):
    llm.script, model = reasoner, cn.Model("endpoint/m", api_base=llm.url)
    study = cn.Study(make_suite(1), model, levels=["minimal", "detailed"], repeats=1, agent=as_agent(function, stream))
    results = study.run()
    assert results.summary()["score"].tolist() == [0, 1] and len(llm.requests) == 3
    *_, asked, observed, _ = results.transcript(results.trials.query("level == 'detailed'")["key"].item())
    assert (asked["calls"][0]["arguments"]["item"], observed["content"]) == ("pear", "42")
    assert (study.run().summary()["score"].tolist(), len(llm.requests)) == ([0, 1], 3)


@pytest.mark.parametrize("function", [openai_agents, langchain_on_openai, anthropic_runner])
def test_claude_gets_its_signed_thinking_back_behind_each_dialect(function):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "weigh", "input": {"item": "pear", "unit": "g"}}

    async def messages(request):
        body = await request.json()
        replies = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        text = "42" if replies == [[thinking, use]] and "thinking" in body else "I forgot."
        content = [{"type": "text", "text": text}] if replies else [thinking, use]
        usage = {"input_tokens": len(json.dumps(body)) // 4, "output_tokens": 9}
        return web.json_response({"id": "m", "type": "message", "role": "assistant", "model": "m", "content": content, "stop_reason": "end_turn", "usage": usage})  # fmt: skip

    app = web.Application()
    app.router.add_post("/v1/messages", messages)
    with serving(app) as url:
        model = cn.Model("anthropic/claude-sonnet-4-5", api_base=url, api_key="a-test-key", reasoning_effort="low", max_tokens=2000)  # fmt: skip
        assert make_study(model, make_suite(1), agent=as_agent(function)).run().trials["score"].tolist() == [1]


def test_what_a_client_adds_for_its_default_model_is_left_out_for_one_that_takes_none(llm):
    llm.script, model = (lambda request: "42"), cn.Model("openai/gpt-4o", api_base=llm.url, api_key="a-test-key")
    results = make_study(model, make_suite(1), agent=as_agent(openai_agents)).run()
    assert results.trials["score"].tolist() == [1] and "verbosity" not in results.methods()


def test_a_result_that_is_newly_marked_as_an_error_is_not_paid_for(llm):
    database = {"pear": "42"}

    def weigh(item: str, unit: str = "g") -> str:
        """Weigh something."""
        return database[item]

    llm.script, model = reasoner, cn.Model("endpoint/m", api_base=llm.url)
    study = cn.Study(make_suite(1), model, levels="detailed", repeats=1, agent=as_agent(anthropic_runner, tool=weigh))
    study.run()
    database.clear()
    with pytest.warns(UserWarning, match="weigh now fails"):
        assert (study.run().trials["score"].tolist(), len(llm.requests)) == ([1], 2)


def ask_responses(trial, **body):
    return openai.OpenAI(**address(trial)).responses.create(**{"model": "any", "input": "Hi.", "tools": [FUNCTION], **body})  # fmt: skip


def ask_messages(trial, **body):
    defaults = {"model": "any", "max_tokens": 99, "messages": trial.messages, "tools": [ANTHROPIC_TOOL]}
    return anthropic.Anthropic(**address(trial)).beta.messages.create(**defaults | body)


def test_a_search_loads_a_deferred_tool_and_a_namespace_is_a_prefix():
    tools = [{"type": "tool_search", "execution": "client", "description": "Search.", "parameters": PARAMETERS}]
    found = {"type": "namespace", "name": "lab", "description": "The lab.", "tools": [FUNCTION]}

    def agent(trial):
        first = ask_responses(trial, tools=[*tools, {**FUNCTION, "name": "greet", "defer_loading": True}])
        output = {"type": "tool_search_output", "execution": "client", "call_id": "c1", "tools": [found]}
        (call,) = ask_responses(trial, tools=tools, input=[output], previous_response_id=first.id).output
        return f"{call.namespace} {call.name}"

    model = Scripted(calling("tool_search", {"item": "scale"}), calling("lab__weigh", {"item": "pear"}, "c2"))
    suite = make_suite(1, scorer=lambda attempt: (attempt.answer, [call.name for call in attempt.calls]) == ("lab weigh", ["weigh"]))  # fmt: skip
    assert make_study(model, suite, agent=agent).run().trials["score"].tolist() == [1]
    assert [len(request["tools"]) for request in model.requests] == [1, 2] and "on the scale" in str(model.requests[1])


def test_settings_are_translated_and_a_broken_call_is_not_completed():
    model, got = Scripted(calling("weigh", '{"item": "pe')), []

    def agent(trial):
        ask_responses(trial, max_output_tokens=50, reasoning={"effort": "low"}, tool_choice="required", store=False)
        choice = {"type": "any", "disable_parallel_tool_use": True}
        got.append(ask_messages(trial, stop_sequences=["."], tool_choice=choice, thinking={"type": "disabled"}))

    make_study(model, make_suite(1), agent=agent).run()
    assert [{name: value for name, value in request.items() if name not in ("messages", "tools")} for request in model.requests] == [
        {"max_tokens": 50, "reasoning_effort": "low", "tool_choice": "required"},
        {"max_tokens": 99, "stop": ["."], "tool_choice": "required", "parallel_tool_calls": False},
    ]  # fmt: skip
    assert got[0].content[0].input == {"INVALID_JSON": '{"item": "pe'}


@pytest.mark.parametrize(
    ("ask", "body", "words"),
    [
        (ask_responses, {"tools": [{"type": "web_search"}]}, "'web_search'"),
        (ask_responses, {"input": [{"type": "item_reference", "id": "x"}]}, "'item_reference'"),
        (ask_responses, {"previous_response_id": "resp_1"}, "outside its trial"),
        (ask_responses, {"conversation": "conv_1"}, "'conversation'"),
        (ask_responses, {"include": ["message.output_text.logprobs"]}, "logprobs"),
        (ask_messages, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "'bash_20250124'"),
        (ask_messages, {"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "'document'"),
        (ask_messages, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "not valid in Anthropic's"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(ask, body, words):
    with pytest.raises(RuntimeError, match=words):
        make_study(Scripted(), make_suite(1), agent=lambda trial: ask(trial, **body)).run()


def logging_client(rows):
    """It logs as a proxy would."""

    async def log(response):
        await response.aread()
        rows.append({"request": json.loads(response.request.content), "response": response.json()})

    return httpx2.AsyncClient(event_hooks={"response": [log]}, trust_env=False)


async def log_agents(trial, rows, chat=False, **options):
    import agents

    client = openai.AsyncOpenAI(**address(trial), http_client=logging_client(rows))
    model = (agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel)("any", client)
    agent = agents.Agent("grocer", instructions=SYSTEM, tools=[agents.function_tool(logged.weigh)], model=model)
    return await agents.Runner.run(agent, trial.prompt, run_config=agents.RunConfig(tracing_disabled=True), **options)


async def log_chained_responses(trial, rows):
    await log_agents(trial, rows, auto_previous_response_id=True)
    assert "previous_response_id" in rows[-1]["request"]


async def log_items(trial, rows):
    rows.append([{"role": "system", "content": SYSTEM}, *(await log_agents(trial, [])).to_input_list()])


async def log_thread(trial, rows):
    @anthropic.beta_async_tool
    @functools.wraps(logged.weigh)
    async def weigh(item: str) -> str:
        return logged.weigh(item)

    messages = anthropic.AsyncAnthropic(**address(trial), http_client=logging_client(rows)).beta.messages
    await messages.tool_runner(model="any", max_tokens=99, system=SYSTEM, tools=[weigh], messages=trial.messages).until_done()  # fmt: skip
    assert rows[-1]["request"]["thread"]["type"] == "continue"


async def log_spans(trial, spans):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    model = OpenAIResponsesModel("any", provider=OpenAIProvider(**address(trial)))
    agent = Agent(model, instructions=SYSTEM, tools=[logged.weigh])
    agent.instrument = InstrumentationSettings(tracer_provider=provider)
    await agent.run(trial.prompt)
    spans += exporter.get_finished_spans()


def log_of(write, **options):
    """The study's address is the loopback model, since it speaks each dialect."""
    by_prompt = {prompt: [] for prompt in logged.PROMPTS}

    async def agent(trial):
        await write(trial, by_prompt[trial.prompt], **options)

    tasks = [cn.Task(prompt, prompt) for prompt in logged.PROMPTS]
    suite = cn.Suite("log", tools=[logged.weigh], tasks=tasks, scorer=lambda attempt: 1)
    assert set(make_study(logged.grocer, suite, agent=agent).run().trials["status"]) == {"ok"}
    return [row for rows in by_prompt.values() for row in rows]


def gist(log, **options):
    tasks = cn.read_traces(log, **options)
    groups = [task.group for task in tasks]
    tools = [[(tool.name, sentences(tool)[-1].text, len(sentences(tool))) for tool in task.tools] for task in tasks]
    return [(task.prompt, task.target, groups.index(task.group)) for task in tasks], tools


@pytest.fixture(scope="module")
def from_chat():
    tasks, tools = gist(log_of(log_agents, chat=True))
    assert [(len(prompt), group) for prompt, _, group in tasks] == [(2, 0), (4, 0), (2, 2), (4, 2)]
    return tasks, tools


@pytest.mark.parametrize("write", [log_agents, log_chained_responses, log_thread, log_items])
def test_a_log_in_another_dialect_gives_the_same_tasks(write, from_chat):
    assert gist(log_of(write), tools=[logged.weigh] if write is log_items else None) == from_chat


def test_spans_give_the_same_tasks_in_both_forms(from_chat):
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    spans = log_of(log_spans)
    with open("console.txt", "w") as file:
        ConsoleSpanExporter(out=file).export(spans)
    Path("otlp.json").write_text(json.dumps(MessageToDict(encode_spans(spans))))
    assert gist("console.txt") == gist("otlp.json") == from_chat


@pytest.mark.parametrize("name", ["inspect.eval", "inspect.json"])
def test_inspects_logs_give_the_same_tasks(name, from_chat):
    assert gist(ROOT / "tests/data" / name) == from_chat
    assert cn.read_traces(ROOT / "tests/data" / name)[0].metadata["includes"] == "C"


async def log_objects(trial, rows):
    client, items = openai.OpenAI(**address(trial)), [{"role": "user", "content": trial.prompt}]
    while True:
        request = {"model": "any", "instructions": SYSTEM, "input": items, "tools": [FUNCTION]}
        rows.append({"request": request, "response": (response := client.responses.create(**request))})
        if (call := response.output[-1]).type != "function_call":
            return
        output = logged.weigh(**json.loads(call.arguments))
        items = [*items, call, {"type": "function_call_output", "call_id": call.call_id, "output": output}]


def test_rows_may_hold_an_sdks_own_objects(from_chat):
    assert gist(log_of(log_objects), tools=[logged.weigh]) == from_chat
