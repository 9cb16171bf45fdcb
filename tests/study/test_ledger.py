"""Money: what the ledger shows against what a provider bills."""

import asyncio
import functools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.models.faults import TimedOut
from corral_nb.models.tokens import count_request
from corral_nb.study.ledger import Stopped
from corral_nb.study.reply_cache import Writer

from helpers import ROOT, Scripted, make_study, make_suite, serving, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:The run stopped early", "ignore:.*no score")
PRICE = (1000, 2000, 100)
WRITTEN, REASONED, CACHED = 1, 30, 40
ANSWERS = ["plain", "reasoning apart", "cached apart", "zeros", "no usage"]
REFUSALS = {"rate limit": 429, "server error": 500, "bad request": 400, "wrong key": 401}


class Provider:
    """Ends its requests in the `ways` given, in turn, and bills all that it does not refuse."""

    def __init__(self):
        self.start(["plain"])
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self.chat)

    def start(self, ways):
        self.ways, self.seen, self.billed, self.unanswered = ways, 0, 0.0, 0

    async def chat(self, request):
        body = await request.json()
        way, self.seen = self.ways[self.seen % len(self.ways)], self.seen + 1
        if way in REFUSALS:
            await asyncio.sleep(0.01 * (self.seen % 3))
            return web.json_response({"error": {"message": way}}, status=REFUSALS[way], headers={"Retry-After": "0"})
        read, message = count_request(body), {"role": "assistant", "content": "42"}
        usage, bill = {"prompt_tokens": read, "completion_tokens": WRITTEN}, read * PRICE[0] + WRITTEN * PRICE[1]
        if way == "reasoning apart":
            usage |= {"total_tokens": read + WRITTEN + REASONED}
            usage |= {"completion_tokens_details": {"reasoning_tokens": REASONED}}
            bill += REASONED * PRICE[1]
        elif way == "cached apart":
            usage |= {"prompt_tokens": read - CACHED, "cache_read_input_tokens": CACHED}
            usage |= {"total_tokens": read + WRITTEN}  # Else they read as a part of the prompt's.
            bill -= CACHED * (PRICE[0] - PRICE[2])
        elif way in ("zeros", "no usage"):
            usage = dict.fromkeys(usage, 0) if way == "zeros" else None
        self.billed += bill / 1e6
        if way == "hang":
            self.unanswered += 1
            await asyncio.sleep(60)
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})


@pytest.fixture
def provider():
    provider = Provider()
    with serving(provider.app) as address:
        provider.model = cn.Model("endpoint/m", api_base=f"{address}/v1", price=PRICE, max_tokens=40)
        yield provider


def test_the_ledger_never_shows_less_than_was_billed_nor_charges_for_a_refusal(provider, monkeypatch):
    monkeypatch.setattr("corral_nb.models.throttle.ATTEMPTS", 2)
    ways = st.lists(st.sampled_from([*ANSWERS, *REFUSALS, "hang"]), min_size=1, max_size=6)
    endings = st.lists(st.tuples(st.sampled_from(["wait", "stop", "cancel", "kill"]), st.integers(1, 6)), max_size=3)

    @settings(max_examples=25, phases=[Phase.generate])  # Each example is a study, too slow to shrink.
    @given(ways, endings, st.sampled_from([0.5, 1e6]))
    def check(ways, endings, cap):
        Path("s.db").unlink(missing_ok=True)
        provider.start(ways)
        study = make_study(provider.model, make_suite(8), path="s.db", max_cost=cap, timeout=0.5, concurrency=3)
        is_exact = "hang" not in ways
        for ending, requests in [*endings, ("wait", 0)]:
            enough, run = provider.seen + requests, study.start()
            wait_until(lambda: provider.seen >= enough or run.done)  # noqa: B023
            if ending == "kill":  # The file as a process that died now would leave it.
                billed = provider.billed
                assert study.plan().spending()[0] >= billed - 1e-9
            if ending != "wait":
                (run.stop if ending == "stop" else run.cancel)()
                is_exact &= ending == "stop"
            run.join()
            in_file, is_finished = study.plan().spending()
            assert in_file == pytest.approx(run.spent) and in_file >= provider.billed - 1e-9
            if is_exact:
                assert in_file == pytest.approx(provider.billed, rel=0.1)  # Our own count is a few tokens high.
            assert provider.billed <= cap + 1  # One request more, or the three of a start, pass it by less.
            if is_finished or in_file >= cap:  # The next run has a new cap.
                return

    check()


def test_a_wrong_key_costs_nothing_and_leaves_the_cap_whole(provider):
    study = make_study(provider.model, make_suite(16), path="s.db", max_cost=3)
    provider.start(["wrong key"])
    run = study.start()
    with pytest.raises(RuntimeError, match="refused the API key"):
        run.wait()
    assert provider.seen > 1 and run.spent == run.progress.cost == run.progress.requests == 0
    provider.start(["plain"])
    assert study.run().trials["score"].count() == 16


def test_a_cap_lasts_over_a_stop_and_no_other_study_uses_it_up(provider):
    study = make_study(provider.model, make_suite(40), path="s.db", max_cost=2, concurrency=1)
    run = study.start()
    wait_until(lambda: provider.seen > 1)
    run.stop()
    assert len(run.wait().trials) < 10 and "is spent already" in str(study.estimate())
    with pytest.warns(UserWarning, match=r"reached max_cost \(\$2\), with \$2.\d+ spent"):
        done = len(study.replace(timeout=9).run().trials)
    assert 2 <= provider.billed < 2.3
    assert len(study.replace(levels="minimal").run().trials) >= done
    assert len(study.run().trials) == 2 * done  # It was met, and is granted anew.
    assert len(study.replace(max_cost=100).run().trials) == 40
    again = study.start()
    assert len(again.wait().trials) == 40 and again.spent == 0


def test_requests_under_way_in_a_killed_process_count_against_the_cap(provider):
    provider.start(["hang"])
    code = f"""
import corral_nb as cn, helpers
model = cn.Model("endpoint/m", api_base={provider.model.api_base!r}, price={PRICE}, max_tokens=40)
helpers.make_study(model, helpers.make_suite(8), path="s.db").run()"""
    with subprocess.Popen([sys.executable, "-c", f"import sys; sys.path += [{str(ROOT / 'tests')!r}]{code}"]) as child:
        wait_until(lambda: provider.seen == 8)
        child.kill()
    study = make_study(provider.model, make_suite(8), path="s.db", max_cost=provider.billed)
    assert study.run().trials.empty and provider.seen == 8


def test_a_second_study_in_the_launcher_has_a_cap_of_its_own(provider):
    launcher = cn.launcher(make_study(provider.model, make_suite(12), max_cost=0.3, concurrency=1))
    for _ in range(2):
        seen = provider.seen
        launcher.start()
        launcher.run.join()
        assert provider.seen > seen and launcher.run.spent == pytest.approx(launcher.run.progress.cost)
        launcher.act("toggle", "levels", "minimal")


def test_a_judge_behind_the_users_scorer_is_named_and_then_counted(provider):
    judge = cn.scorers.judge(cn.Model(lambda request: "Grade: 1", price=(1000, 0), reuse=True), "Is it right?")
    suite = make_suite(12, scorer=functools.partial(lambda attempt, by: by(attempt), by=judge))
    study = make_study(cn.Model(Scripted(), price=(0, 0), reuse=True), suite)
    assert "asks a judge" in str(study.estimate())
    study.replace(suite=suite.sample(3)).run()
    estimate, run = study.estimate(), study.start()
    run.wait()
    assert "asks a judge" not in str(estimate) and estimate.cost == pytest.approx(run.progress.cost, rel=0.05)
    assert "judge" not in str(make_study(Scripted()).estimate())


def test_repeats_are_not_bought_or_promised_for_at_temperature_0():
    cold, warm = cn.Model(Scripted(), temperature=0), cn.Model(Scripted(), label="warm")
    study = cn.Study(make_suite(40), cold, levels=["minimal", "brief"], path=None)
    assert [study.repeats, study.replace(models=warm).repeats, study.replace(models=[cold, warm]).repeats] == [1, 3, 3]
    many = study.replace(repeats=10)
    assert many.replace(seed=1).repeats == 10 and "repeats are copies" in str(many.estimate())
    assert many.estimate().detectable_effect == study.estimate().detectable_effect
    assert many.replace(models=warm).estimate().detectable_effect < study.estimate().detectable_effect


def test_a_draft_names_the_cap_that_it_met_between_two_tries(monkeypatch):
    async def time_out(*_):
        raise TimedOut("No reply.")

    monkeypatch.setattr("corral_nb.models.backend.CallableBackend.complete", time_out)
    with pytest.raises(Stopped, match="reached max_cost"):
        Writer(cn.Model(str, price=(1e6, 1e6)), max_cost=0.01).ask("Write a task.")


def test_drafts_stop_at_their_cap_and_keep_what_was_paid_for():
    def write(request):
        asked.append(request)
        if "Sort the sentences" in request["messages"][0]["content"]:
            return "1. It takes a while. -> detailed"
        return json.dumps({"prompt": f"Do it with {len(asked)}", "arguments": {"x": len(asked)}})

    schema = {"description": "Do it. It takes a while.", "parameters": {"properties": {"x": {"type": "integer"}}}}
    tools = [cn.Tool.from_schema({"name": f"t{number}", **schema}) for number in range(10)]
    model, asked = cn.Model(write, price=(0, 1e6 / 20)), []
    with pytest.warns(UserWarning, match="reached max_cost"):
        assert 1 < len(cn.draft_tasks(tools, model, count=20, max_cost=2)) == len(asked) < 5
    asked.clear()
    with pytest.warns(UserWarning, match="reached max_cost"):
        tagged = ["[DETAILED]" in tool.docstring for tool in cn.draft_tags(tools, model, max_cost=2)]
    assert 1 < sum(tagged) == len(asked) < 5 and len(tagged) == 10
    with pytest.raises(ValueError, match="price of write is unknown"):
        cn.draft_tags(tools, write, max_cost=2)
