"""A reply is bought once, and a stored score is never stale."""

import itertools
import json
import random
import sys
import threading
import time
import types
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn

from helpers import Scripted, call, make_study, make_suite, wait_until

HELPER = "def shift(x):\n    return x + {helper}\n"
CELL = '''
import time
import corral_nb as cn
import lab_helper

TABLE = {{"pear": [{data}]}}
calls = 0

class Scale:
    def read(self, n):
        return lab_helper.shift(n) * {tool} + TABLE["pear"][0]

scale = Scale()

def weigh(n: int) -> str:
    """Weigh.

    [EXAMPLES] weigh({docstring}) [/EXAMPLES]
    """
    global calls
    calls += 1
    return f"{{scale.read(n)}} at {{time.time_ns() if {tells_time} else 0}}"

def scorer(attempt):
    return (int(attempt.answer or 0) + attempt.task.target + {scorer}) % 5 / 4

tasks = [cn.Task(n, str(n), target=n * {target}) for n in range(2)]
suite = cn.Suite("s", tools=[weigh], tasks=tasks, scorer=scorer)
'''
START = {"tool": 1, "helper": 1, "data": 1, "scorer": 1, "target": 1, "docstring": 1, "max_steps": 3, "timeout": 1}


def seeded_agent(request):
    """Its replies depend on the request's seed and on the documentation, but not on the time that it is told."""
    system, task, *turns = (message["content"] for message in request["messages"])
    draw = random.Random(f"{request['seed']} {system} {task} {len(turns)}")
    if not turns or draw.random() < 0.4:
        return call("weigh", n=draw.randrange(9))
    return turns[-1].split()[1]


def as_module(name, source):
    module = sys.modules[name] = types.ModuleType(name)
    exec(source, vars(module))
    return module


@pytest.mark.parametrize("tells_time", [False, True])
def test_after_any_edits_the_old_file_has_a_fresh_ones_scores_and_no_request_is_sent_twice(llm, tells_time):
    llm.script, files = seeded_agent, itertools.count()
    model = cn.Model("endpoint/mock", api_base=llm.url, seed=1)

    def scores(values, path):
        as_module("lab_helper", HELPER.format(**values))
        suite = as_module("cell", CELL.format(**values, tells_time=tells_time)).suite
        limits = {"max_steps": values["max_steps"], "timeout": 30 * values["timeout"]}
        study = cn.Study(suite, model, levels=["minimal", "comprehensive"], repeats=2, path=path, **limits)
        trials = study.start().wait().trials
        assert study.estimate().replays == study.estimate().trials == 0
        return trials[["level", "task", "repeat", "status", "score"]].to_numpy().tolist()

    @settings(max_examples=12)
    @given(st.lists(st.tuples(st.sampled_from(list(START)), st.integers(1, 4)), min_size=3, max_size=5))
    def check(edits):
        values, path, sent = dict(START), f"{next(files)}.db", []
        for name, value in [("tool", 1), *edits]:
            values[name] = value
            llm.requests.clear()
            kept = scores(values, path)
            sent += map(json.dumps, llm.requests)
            assert kept == scores(values, None)
        assert len(sent) == len(set(sent))

    check()


@pytest.fixture
def counted(tmp_path):
    """A tool that notes each call in a file, which no fingerprint sees."""
    log = tmp_path / "calls"
    log.write_text("")

    def weigh(item: str) -> str:
        """Weigh."""
        with log.open("a") as file:
            file.write("x")
        return "42"

    return weigh, lambda: len(log.read_text())


def weigher():
    return Scripted(call("weigh", item="pear"), "42")


def test_with_no_edit_or_only_a_new_scorer_or_target_nothing_is_executed(counted):
    (tool, calls), model = counted, weigher()
    study = make_study(model, make_suite(tools=[tool]))
    assert study.run().trials["score"].sum() == study.run().trials["score"].sum() == calls() == 2
    worth = {"42": 0.25}
    rescored = study.replace(
        suite=make_suite(tools=[tool], scorer=lambda attempt: worth[attempt.answer]), max_cost=None
    )
    assert (rescored.estimate().trials, rescored.estimate().replays, rescored.estimate().rescores) == (0, 0, 2)
    assert rescored.run().trials["score"].tolist() == [0.25] * 2
    study.suite.tasks[0].target = "43"
    assert study.run().trials["score"].tolist() == [0, 1]
    assert (calls(), len(model.requests)) == (2, 4)


@pytest.mark.parametrize(
    ("shared", "write", "read"),
    [
        ("log = []", "log.append(item)", "log.pop()"),
        ("lab = {'log': []}; log = lab['log']", "lab['log'].append(item)", "log.pop()"),
        ("last = None", "global last; last = item", "last"),
        ("class Lab: pass", "Lab.last = item", "Lab.last"),
    ],
)
def test_a_scorer_that_shares_state_with_a_tool_gets_a_replay(shared, write, read):
    for worth in (1, 0.5):
        source = f"{shared}\ndef weigh(item: str):\n    {write}\ndef scorer(attempt):\n    return {worth} * ({read} == 'pear')"
        cell = as_module("cell", source)
        study = make_study(weigher(), make_suite(tools=[cell.weigh], scorer=cell.scorer), path="s.db")
        assert study.estimate().rescores == 0
        run = study.start()
        assert run.wait().trials["score"].tolist() == [worth] * 2
    assert run.progress.requests == 0


@pytest.mark.parametrize(
    "source",
    [
        "import numpy\nT = numpy.arange(5000); T[2500] = @\ndef get(): return T[2500]",
        "import pandas\nT = pandas.DataFrame({'a': [@]})\ndef get(): return T.a[0]",
        "T = [{'tags': {'a', '@'}}]\ndef get(): return min(T[0]['tags'])",
        "import functools\n@functools.cache\ndef get(): return @",
        "import contextlib\n@contextlib.contextmanager\ndef opened(): yield @\ndef get():\n with opened() as x: return x",
        "import enum\nclass E(enum.Enum): A = @\ndef get(): return E.A.value",
        "import pydantic\nclass M(pydantic.BaseModel):\n k: int = @\ndef get(): return M().k",
        "class A:\n k = @\nclass B(A): pass\ndef get(): return B.k",
        "import sqlite3\nclass Db:\n def __init__(s): s.db, s.k = sqlite3.connect(':memory:'), @\ndb = Db()\ndef get(): return db.k",
        "ring = [@]; ring.append(ring)\ndef get(): return ring[0]",
        "STEPS = {'a': lambda: @}\ndef get(): return STEPS['a']()",
        "import sys, types\nm = sys.modules['own_helper'] = types.ModuleType('own_helper'); m.K = @\ndef get():\n from own_helper import K\n return K",
    ],
)
def test_an_edit_to_anything_that_a_tool_reaches_is_seen_and_the_same_text_again_is_not(source):
    def echo(request):
        return request["messages"][-1]["content"] if len(request["messages"]) > 2 else call("read")

    for value, score, to_do in [("1", 0, 1), ("1", 0, 0), ("2", 1, 1)]:
        exec(
            f"{source.replace('@f', '#f').replace('@c', '#c').replace('@', value).replace('#', '@')}\ndef read(): return get()",
            names := {},
        )
        suite = cn.Suite(
            "s", tools=[names["read"]], tasks=[cn.Task("t", "Go.", target="2")], scorer=cn.scorers.contains
        )
        run = make_study(echo, suite, path="s.db").start()
        assert (run.wait().trials["score"][0], run.progress.total) == (score, to_do)


def test_a_tool_that_tells_the_time_diverges_and_the_estimate_and_results_say_so():
    model = cn.Model(Scripted(call("now"), "42"), price=(1000, 0))
    study = make_study(model, make_suite(tools=[cn.tool(lambda: time.time_ns(), name="now")]))
    study.run()
    estimate = study.replace(timeout=5).estimate()
    assert (estimate.trials, estimate.cost, estimate.replays) == (0, 0, 2) and estimate.replay_cost > 0
    run = study.replace(timeout=5).start()
    assert "diverged" in repr(run.wait()) and run.progress.requests == 2


@pytest.mark.filterwarnings("ignore:2 of 2")
def test_a_scorer_that_failed_is_never_given_a_new_attempt():
    model, tool = Scripted(call("now"), "42"), cn.tool(lambda: time.time_ns(), name="now")
    study = make_study(model, make_suite(tools=[tool], setup=lambda task: {}, scorer=lambda attempt: 1 / 0))
    assert [set(study.run().trials["status"]) for _ in range(2)] == [{"scorer_error"}] * 2
    assert len(model.requests) == 4


def test_cost_and_seconds_are_the_replies_at_the_plans_price_and_the_cap_counts_purchases_alone(llm):
    def priced(dollars, **options):
        return make_study(
            cn.Model("endpoint/mock", api_base=llm.url, price=(0, dollars * 50_000)), path="s.db", **options
        )

    first = priced(1).run().trials
    run = priced(3, timeout=9, max_cost=0).start()
    again = run.wait().trials
    assert (run.progress.cost, run.progress.stopped_because, again["cost"].tolist()) == (0, None, [3, 3])
    assert again["seconds"].tolist() == first["seconds"].tolist()
    assert cn.load_results("s.db", plan=1).trials["cost"].tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_a_trial_cut_short_by_the_cap_keeps_its_replies():
    script = Scripted(*[call("weigh", item="a")] * 5, "42")
    study = make_study(cn.Model(script, price=(1000, 0)), make_suite(1), max_cost=0.001)
    assert [len(study.run().trials) for _ in range(6)] == [0] * 5 + [1]
    assert len(script.requests) == 6


@pytest.mark.parametrize(("again", "stops"), [("TABLE = {'a': 2}", True), ("TABLE = {'a': 1}", False)])
def test_a_cell_that_changes_the_code_during_a_run_stops_it_before_a_mixed_trial_is_kept(again, stops):
    cell, gate = (
        as_module("cell", "TABLE = {'a': 1}\ndef scorer(attempt): return 1 / TABLE['a']"),
        threading.Semaphore(1),
    )
    run = make_study(lambda request: str(gate.acquire()), make_suite(3, scorer=cell.scorer)).start()
    wait_until(lambda: run.progress.done == 1)
    exec(again, vars(cell))
    gate.release(2)
    assert run.wait().trials["score"].tolist() == ([1] if stops else [1, 1, 1])
    assert run.progress.stopped_because == ("TABLE was changed while it ran" if stops else None)


def test_conditions_take_turns_at_being_first():
    make_study(model := Scripted(), make_suite(30), levels=["minimal", "brief"]).run()
    firsts = Counter("scale" in request["messages"][0]["content"] for request in model.requests[::2])
    assert min(firsts[True], firsts[False]) >= 8


@pytest.mark.filterwarnings("ignore:.*(no score|stopped early)")
def test_trials_that_always_fail_block_neither_new_ones_nor_those_that_failed_once():
    def model(request):
        number = int(request["messages"][-1]["content"].strip("Weigh par."))
        if number % 3 == 0 or (number == 1 and Path("down").exists()):
            raise OSError("flagged")
        return "42"

    Path("down").touch()
    make_study(model, make_suite(200), path="s.db").run()
    Path("down").unlink()
    study = make_study(model, make_suite(240), path="s.db")
    assert len(study.run().trials) == 240
    assert study.run().trials["score"].sum() == 160


def test_a_model_that_hangs_holds_up_no_other():
    release = threading.Event()
    models = [cn.Model(lambda request: str(release.wait()), label="hung"), cn.Model(Scripted(), label="quick")]
    run = cn.Study(make_suite(20, max_concurrency=2), models, levels="brief", path=None, concurrency=4).start()
    wait_until(lambda: run.progress.done == 60)
    release.set()
    assert len(run.wait().trials) == 120


def test_a_suite_that_is_loaded_again_sees_an_edit_to_the_module_beside_it():
    Path("suite.py").write_text(
        "import corral_nb as cn, marks\n"
        "suite = cn.Suite('s', tasks=[cn.Task('t', 'Go.')], scorer=lambda attempt: marks.worth())"
    )
    for worth in (0, 1):
        Path("marks.py").write_text(f"def worth(): return {worth}")
        assert make_study(Scripted(), cn.load_suite("suite.py"), path="s.db").run().trials["score"][0] == worth
