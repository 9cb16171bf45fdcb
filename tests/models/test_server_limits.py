"""A server's limits and flaws never become the agent's score, and a healthy server raises no alarm."""

import asyncio
import json
import math
import pickle
import re
import socket
import warnings

import httpx
import pytest
from aiohttp import web
from stand_ins import chat, chat_call, error

import corral_nb as cn
from corral_nb.background import submit
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ModelError, ProviderFault, TimedOut, classify
from corral_nb.models.throttle import Throttle
from corral_nb.models.tokens import count_request

from helpers import make_study, make_suite, serving


def weigh(item: str, at: tuple[float, float] = (0, 0)) -> str: ...


weigh.__doc__ = f"Weigh something. [DETAILED] {'Keep the lid of the scale shut. ' * 100} [/DETAILED]"


@pytest.fixture
def serve():
    """Starts a server with `answer(body)`, which gives a status and a body. Its requests are in `serve.requests`."""

    async def handle(request):
        start.requests.append(body := await request.json())
        status, reply = start.answer(body)
        return web.json_response(reply, status=status)

    def start(answer, route="endpoint", **options):
        start.answer = answer
        return cn.Model(f"{route}/m", **{"api_base": f"{start.url}/v1", "api_key": "stand-in-key", **options})

    app, start.requests = web.Application(), []
    app.router.add_post("/v1/chat/completions", handle)
    with serving(app) as start.url:
        yield start


def counting(count):
    def answer(body):
        usage = {"prompt_tokens": count(body), "completion_tokens": 1}
        return 200, {**chat(), "usage": None if usage["prompt_tokens"] is None else usage}

    return answer


def study_of(model, format, levels=("minimal", "detailed")):
    suite = make_suite(6, tools=[weigh])
    return make_study(model, suite, levels=list(levels), formats=[format], concurrency=1, path="s.db")


FLAWS = {
    "cuts to 512": (lambda body: min(512, count_request(body)), "json", "larger window"),
    "cuts the tools to 511": (lambda body: min(511, count_request(body)), "native", "larger window"),
    "cuts to an odd size": (lambda body: min(400, count_request(body)), "json", "larger window"),
    "cuts a little": (lambda body: min(1000, count_request(body) + 80), "json", "larger window"),
    "drops tools": (lambda body: count_request({"messages": body["messages"]}), "native", "drops native tools"),
    "drops tools, with one count for all": (lambda body: 45, "native", "drops native tools"),
    "drops system": (lambda body: count_request({"messages": body["messages"][1:]}), "json", "drops the system"),
}


@pytest.mark.parametrize(("route", "flaw"), [*(("endpoint", flaw) for flaw in FLAWS), ("openai", "drops tools")])
def test_a_prompt_that_was_not_read_stops_the_run_and_its_reply_is_not_kept(serve, route, flaw):
    count, format, cure = FLAWS[flaw]
    with pytest.raises(RuntimeError, match=cure):
        study_of(serve(counting(count), route), format, ["detailed"]).run()
    assert len(serve.requests) <= 3
    serve.requests.clear()
    trials = study_of(serve(counting(count_request), route), format, ["detailed"]).run().trials
    assert len(serve.requests) == trials["score"].sum() == 6


def test_a_count_that_sticks_gives_away_a_cut_that_nothing_else_shows(serve):
    model = serve(counting(lambda body: min(850, count_request(body))))

    def ask(repeats):
        request = {"messages": [{"role": "user", "content": "Lid 7: shut. " * repeats}]}
        return submit(model.complete(request, draw=0, timeout=60)).result()

    assert ask(150).input_tokens == 850
    with pytest.raises(RuntimeError, match=r"larger window.*new path"):
        ask(160)


def uncached_only():
    """As old servers count: only what follows the part that the last prompt had too."""
    last = [""]

    def count(body):
        prompt = json.dumps([body.get("tools"), body["messages"]])
        shared = next((n for n, pair in enumerate(zip(prompt, last[0], strict=False)) if pair[0] != pair[1]), 0)
        last[0] = prompt
        return (len(prompt) - shared) // 4

    return count


@pytest.mark.parametrize("format", ["json", "native"])
@pytest.mark.parametrize(
    ("count", "most_tests"),
    [
        (lambda: count_request, 0),
        (lambda: lambda body: count_request(body) * 3 // 2, 0),
        (lambda: lambda body: count_request(body) // 3, 3),
        (lambda: lambda body: None, 0),
        (lambda: lambda body: 0, 0),
        (uncached_only, 2),
    ],
    ids=["ours", "wordier", "briefer", "none", "zero", "uncached only"],
)
def test_other_ways_to_count_raise_no_alarm(serve, count, most_tests, format):
    trials = study_of(serve(counting(count())), format).run().trials
    assert trials["score"].sum() == 12 and len(serve.requests) <= 12 + most_tests


def test_a_test_of_the_server_counts_as_spent(serve):
    run = study_of(serve(counting(lambda body: count_request(body) // 3), price=(0, 1e6)), "json").start()
    run.wait()
    assert run.progress.cost == len(serve.requests) > 12


def test_a_failed_test_of_the_server_is_tried_again_and_loses_no_reply(serve):
    low_count = counting(lambda body: count_request(body) // 3)

    def fails_the_second_request(body):
        return error(500, "Down.") if len(serve.requests) == 2 else low_count(body)

    run = study_of(serve(fails_the_second_request, price=(0, 1e6)), "json").start()
    assert run.wait().trials["score"].sum() == 12
    assert "Please read all" in json.dumps(serve.requests[1]) and serve.requests[1] == serve.requests[2]
    assert sum("Please read all" not in json.dumps(body) for body in serve.requests) == 12
    assert run.progress.cost == len(serve.requests) - 1


def ask_at_once(model, count, **more):
    async def ask():
        requests = [{"messages": [{"role": "user", "content": f"Weigh pear {n}."}], **more} for n in range(count)]
        asked = [model.complete(request, draw=0, timeout=60) for request in requests]
        return await asyncio.gather(*asked, return_exceptions=True)

    return submit(ask()).result()


TOOLS = [{"type": "function", "function": {"name": "weigh", "description": weigh.__doc__, "parameters": {}}}]


def test_a_reply_that_cannot_be_checked_is_paid_for(serve):
    low_count = counting(lambda body: count_request(body) // 3)
    model = serve(lambda body: error(400, "No.") if len(serve.requests) > 1 else low_count(body), price=(0, 1e6))
    [fault] = ask_at_once(model, 1, tools=TOOLS)
    assert isinstance(fault, ProviderFault) and fault.paid == 1


def test_one_test_answers_for_all_replies_and_all_copies_on_a_worker(serve):
    model = serve(counting(lambda body: count_request(body) // 3))
    assert all(isinstance(reply, Completion) for reply in ask_at_once(model, 8, tools=TOOLS))
    assert len(serve.requests) == 8 + 1
    sent = pickle.dumps(model)
    for _ in range(3):
        ask_at_once(pickle.loads(sent), 1, tools=TOOLS)
    assert len(serve.requests) == 9 + 3 + 1


def test_one_failed_test_stops_all_replies(serve):
    faults = ask_at_once(serve(counting(FLAWS["drops tools"][0]), price=(0, 1e6)), 8, tools=TOOLS)
    assert all(isinstance(fault, ModelError) for fault in faults)
    assert sum(fault.paid for fault in faults) == len(serve.requests) < 16


@pytest.mark.parametrize("flaw", ["cuts to 512", "drops tools", "drops system"])
def test_a_model_that_shows_it_read_the_text_is_believed_over_the_count(serve, flaw):
    count, format, _ = FLAWS[flaw]

    def reads_all(body):
        words = re.findall(r"code word is (\w+)", json.dumps(body))
        return 200, {**chat(" ".join(words) or "42"), "usage": {"prompt_tokens": count(body), "completion_tokens": 1}}

    assert study_of(serve(reads_all), format, ["detailed"]).run().trials["score"].sum() == 6
    assert len(serve.requests) <= 6 + 4


@pytest.mark.parametrize(("options", "is_asked_again"), [({}, True), ({"max_tokens": 10}, False)])
def test_a_cut_off_reply_is_asked_for_again_only_if_it_had_no_score(serve, options, is_asked_again):
    suite, answers = make_suite(1), iter([chat("It is", "length")])
    model = serve(lambda body: (200, next(answers, chat())), **options)
    study = make_study(model, suite, max_steps=1, path="s.db")
    with warnings.catch_warnings(action="ignore"):
        assert study.run().trials["score"].isna().all() == is_asked_again
    assert study.run().trials["score"].tolist() == study.run().trials["score"].tolist() == [is_asked_again]
    assert len(serve.requests) == 1 + is_asked_again


def test_a_reply_that_was_cut_off_after_a_whole_call_is_paid_for_once(serve):
    reply = chat_call()
    reply["choices"][0]["finish_reason"] = "length"
    study = make_study(serve(lambda body: (200, reply)), make_suite(1), formats="native", max_steps=1, path="s.db")
    assert study.run().trials["score"].tolist() == study.run().trials["score"].tolist() == [0]
    assert len(serve.requests) == 1


def test_your_own_agents_cut_off_reply_is_asked_for_again(serve):
    def agent(trial):
        headers, body = {"Authorization": f"Bearer {trial.api_key}"}, {"messages": trial.messages}
        reply = httpx.post(f"{trial.base_url}/chat/completions", json=body, headers=headers, trust_env=False).json()
        return reply["choices"][0]["message"]["content"]

    answers = iter([chat("It is", "length")])
    model = serve(lambda body: (200, next(answers, chat())))
    study = make_study(model, make_suite(1, tools=[]), agent=agent, path="s.db")
    with warnings.catch_warnings(action="ignore"):
        assert study.run().trials["score"].isna().all()
        assert study.run().trials["score"].tolist() == [1]


def test_a_made_up_count_is_not_taken_for_a_dropped_system_message(serve):
    assert study_of(serve(counting(lambda body: 10)), "json").run().trials["score"].sum() == 12


@pytest.mark.parametrize(
    ("options", "written", "is_the_agents"),
    [({}, 300, False), ({"max_tokens": 300}, 300, True), ({"max_tokens": 300}, math.nan, True), ({"max_tokens": 4000}, 300, False)],
)  # fmt: skip
@pytest.mark.parametrize("name", ["local", str])
def test_only_the_users_own_limit_makes_a_cut_off_reply_the_agents(name, options, written, is_the_agents):
    model, cut_off = cn.Model(name, **options), Completion({}, cut_off=True, output_tokens=written)
    if is_the_agents:
        model.check_reply_limit(cut_off)
    else:
        with pytest.raises(ProviderFault, match="max_tokens"):
            model.check_reply_limit(cut_off)


def test_an_array_gets_items_only_where_a_server_insists(serve):
    def like_openai(body):
        if "items" not in body["tools"][0]["function"]["parameters"]["properties"]["at"]:
            return error(400, "Invalid schema for function 'weigh': In context=('at',), array schema missing items.")
        return counting(count_request)(body)

    assert study_of(serve(like_openai, "openai"), "native", ["minimal"]).run().trials["score"].sum() == 6
    refused, *taken = serve.requests
    assert len(taken) == 6 and '"items"' not in json.dumps(refused)


def test_an_endpoint_goes_through_the_proxy_except_on_loopback(serve, llm, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *more, **options: look_up("127.0.0.1", *more, **options))
    monkeypatch.setenv("http_proxy", serve.url)
    monkeypatch.setenv("no_proxy", "direct.invalid")
    make_study(serve(counting(count_request), api_base="http://models.invalid/v1")).run()
    for address in (llm.url, llm.url.replace("127.0.0.1", "direct.invalid")):
        make_study(cn.Model("endpoint/mock", api_base=address)).run()
    assert (len(serve.requests), len(llm.requests)) == (2, 4)


def send_all(request, count, concurrency=8):
    """What came of each of `count` requests, sent as a study's lane sends them."""

    async def lane():
        throttle, room = Throttle(concurrency), asyncio.Semaphore(concurrency)

        async def trial():
            async with room:
                return await throttle.send(request)

        return await asyncio.gather(*(trial() for _ in range(count)), return_exceptions=True)

    return asyncio.run(lane())


async def pass_time(turns):
    """Turns of the event loop stand for time, so that a busy machine changes nothing."""
    for _ in range(turns):
        await asyncio.sleep(0)


def test_fewer_requests_are_sent_at_once_to_a_server_with_one_slot():
    queue, sent = [], []

    async def request():
        queue.append(own := object())
        sent.append(own)
        served = 0
        try:
            for _ in range(250):
                served += queue[0] is own
                if served == 100:
                    return "reply"
                await pass_time(1)
            raise TimedOut("No reply.")
        finally:
            queue.remove(own)

    assert send_all(request, 40) == ["reply"] * 40 and len(sent) < 60


def test_fewer_requests_are_sent_at_once_to_slots_that_share_a_window():
    in_flight, sent = set(), []

    async def request():
        in_flight.add(own := object())
        sent.append(own)
        await pass_time(10)
        is_crowded = len(in_flight) > 1
        await pass_time(10)
        in_flight.remove(own)
        if is_crowded:
            raise classify(500, "Context size has been exceeded.", {}, "m", {})
        return "reply"

    assert send_all(request, 40) == ["reply"] * 40 and len(sent) < 65


def test_a_request_that_hangs_while_later_ones_are_answered_slows_nothing():
    in_flight, at_once = set(), []

    async def request():
        in_flight.add(own := object())
        at_once.append(len(in_flight))
        hangs = len(at_once) % 20 == 1
        await pass_time(50 if hangs else 10)
        in_flight.remove(own)
        if hangs:
            raise TimedOut("No reply.")
        return "reply"

    assert send_all(request, 200) == ["reply"] * 200 and max(at_once[100:]) >= 6
