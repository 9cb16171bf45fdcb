"""What a trial is given, and how it ends when its surroundings fail."""

import asyncio
import contextlib
import sqlite3
import threading
from pathlib import Path

import pytest

import corral_nb as cn

from helpers import Scripted, call, make_study, make_suite, wait_until


@pytest.mark.parametrize("format", ["native", "json"])
def test_the_suites_system_text_comes_before_the_documentation(format):
    make_study(model := Scripted(), make_suite(1, system="You are a grocer."), formats=format).run()
    assert model.requests[0]["messages"][0]["content"].startswith("You are a grocer.\n\n")


def test_each_trial_has_its_own_metadata():
    suite = make_suite(1, setup=lambda task: task.metadata, scorer=lambda attempt: attempt.state["stock"].pop())
    suite.tasks[0].metadata = {"stock": [1], "lock": threading.Lock()}
    assert make_study(Scripted(), suite, repeats=3).run().trials["score"].tolist() == [1] * 3
    assert suite.tasks[0].metadata["stock"] == [1]


def test_a_scorer_sees_the_calls_results_and_gives_a_reason():
    def scorer(attempt):
        return 1, " ".join(turn["content"] for turn in attempt.transcript if turn["role"] in ("user", "tool"))

    results = make_study(Scripted(call("weigh", item="a"), "done"), make_suite(1, scorer=scorer)).run()
    assert results.trials["reason"].tolist() == ["Weigh pear 0. 42"]


def test_an_outage_is_no_score_and_the_next_run_goes_on_from_the_replies_so_far():
    def weigh(item: str):
        if Path("down").exists():
            raise cn.Outage("The scale is offline.")

    Path("down").touch()
    study = make_study(
        cn.Model(model := Scripted(call("weigh", item="a"), "42"), reuse=True), make_suite(1, tools=[weigh])
    )
    with pytest.warns(UserWarning, match="offline"):
        assert study.run().trials["score"].isna().all()
    Path("down").unlink()
    assert (study.run().trials["score"][0], len(model.requests)) == (1, 2)


@pytest.mark.parametrize(("seconds", "score"), [(0.7, 1), (30, 0)])
def test_a_trial_whose_tool_timed_out_is_scored_though_its_state_is_bound_to_a_thread(seconds, score):
    release = threading.Event()
    suite = make_suite(
        1,
        tools=[cn.tool(lambda: release.wait(seconds), name="slow")],
        setup=lambda task: {"db": sqlite3.connect(":memory:")},
        scorer=lambda attempt: attempt.state["db"].execute("SELECT 1").fetchone()[0],
    )
    results = make_study(Scripted(call("slow"), "done"), suite, timeout=0.6).run()
    release.set()
    assert results.trials[["status", "score", "errors"]].to_numpy().tolist() == [["ok", score, 1]]


@pytest.mark.parametrize("kind", ["function", "generator", "async generator"])
def test_a_hung_setup_ends_and_is_torn_down_if_it_ever_wakes(kind, monkeypatch):
    monkeypatch.setattr("corral_nb.suites.session.LEAST_PATIENCE_SECONDS", 0)
    release, ended = threading.Event(), threading.Event()

    def generator(task):
        yield release.wait() and {}
        ended.set()

    async def async_generator(task):
        try:
            yield await asyncio.sleep(999)
        finally:
            ended.set()

    setups = {"function": lambda task: release.wait() and ended.set(), "generator": generator}
    with pytest.warns(UserWarning, match="setup timed out"):
        make_study(Scripted(), make_suite(1, setup=setups.get(kind, async_generator)), timeout=0.2).run()
    release.set()
    wait_until(ended.is_set)


@pytest.mark.parametrize("wrap", [lambda setup: setup, contextlib.asynccontextmanager])
def test_an_async_setup_enters_and_leaves_in_one_task(wrap):
    tasks = []

    async def setup(task):
        tasks.append(asyncio.current_task())
        yield {}
        tasks.append(asyncio.current_task())

    assert make_study(Scripted(), make_suite(1, setup=wrap(setup))).run().trials["score"][0] == 1
    assert len(tasks) == 2 and tasks[0] is tasks[1]
