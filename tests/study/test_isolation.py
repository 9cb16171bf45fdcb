"""Trials that disturb each other get no score, and harmless state raises no alarm."""

import functools
import itertools
import random
import time
import uuid

import pytest

import corral_nb as cn

from helpers import call, make_study


def perfect(request):
    time.sleep(0.01)
    messages = request["messages"]
    tube = int(messages[1]["content"].split()[-1])
    return {2: call("load", tube=tube), 4: call("weigh")}.get(len(messages), messages[-1]["content"])


def study_of(load, weigh, **options):
    tasks = [cn.Task(tube, f"Weigh tube {tube}", target=str(7 * tube)) for tube in range(1, 21)]
    tools = [cn.tool(load, name="load"), cn.tool(weigh, name="weigh")]
    suite = cn.Suite("tubes", tools=tools, tasks=tasks, **{"scorer": cn.scorers.contains, **options})
    return make_study(cn.Model(perfect, reuse=True), suite, concurrency=8, path="s.db")


@pytest.mark.parametrize("has_setup", [False, True])
def test_tools_that_share_a_global_stop_the_run_and_the_cure_works(has_setup):
    state = {}
    tools = (lambda tube: state.update(tube=tube)), (lambda: f"{state.get('tube', 0) * 7} g, {uuid.uuid4()}")
    setup = (lambda task: state.clear()) if has_setup else None
    study = study_of(*tools, setup=setup)
    with pytest.raises(RuntimeError, match=r"weigh gave another result.*max_concurrency=1"):
        study.run()
    assert len(study.results.trials) == len(cn.load_results("s.db").trials) == 0
    assert study_of(*tools, setup=setup, max_concurrency=1).run().trials["score"].tolist() == [1] * 20


def test_a_scorer_that_reads_the_shared_global_stops_it_too():
    state = {}

    def scorer(attempt):
        return str(state["tube"]) == attempt.task.id

    with pytest.raises(RuntimeError, match="the scorer gave another result"):
        study_of(lambda tube: state.update(tube=tube), lambda: "Done.", scorer=scorer, setup=lambda task: {}).run()


@pytest.mark.parametrize("kind", ["cache", "counter", "clock", "dice", "random scorer"])
def test_harmless_state_raises_no_alarm(kind):
    counter, dice, cached = itertools.count(), random.Random(0), functools.cache(lambda: "7")
    began = time.monotonic()
    weigh = {
        "counter": lambda: next(counter),
        "clock": lambda: "It is 12:00." if time.monotonic() < began + 0.1 else "It is 12:01.",
        "dice": lambda: dice.randrange(2),
    }.get(kind, lambda: cached())
    scorer = (lambda attempt: dice.randrange(2)) if kind == "random scorer" else (lambda attempt: 1)
    assert len(study_of(lambda tube: "Loaded.", weigh, scorer=scorer).replace(repeats=2).run().trials) == 40


@pytest.mark.parametrize(("repeats", "concurrency"), [(3, 1), (1, 8)])
def test_what_one_trial_leaves_for_anothers_scorer_stops_the_run_and_the_next(repeats, concurrency):
    booked = set()

    def book(room: str) -> None:
        """Book a room. [DETAILED] Write its name in capitals. [/DETAILED]"""
        booked.add(room)

    def agent(request):
        system, task, *turns = (message["content"] for message in request["messages"])
        return "Done." if turns else call("book", room=task.upper() if "capitals" in system else task)

    def is_booked(attempt):
        return attempt.task.target in booked

    tasks = [cn.Task(n, f"room{n}", target=f"ROOM{n}") for n in range(4)]
    suite = cn.Suite("rooms", tools=[book], tasks=tasks, scorer=is_booked)
    study = make_study(agent, suite, levels=["minimal", "detailed"], repeats=repeats, concurrency=concurrency)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="disturb each other"):
            study.run()
        assert len(study.results.trials) == 0
    suite.setup, suite.max_concurrency = lambda task: booked.clear(), 1
    assert study.run().summary()["score"].tolist() == [0, 1]
