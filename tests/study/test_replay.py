"""A reply is bought once, and a stored score is never stale."""

import itertools
import json
import os
import random
import re
import sqlite3
import tempfile
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.study.run import Run

from helpers import Scripted, call, make_study, make_suite, wait_until

CELL = '''
import os, uuid
from pathlib import Path
import corral_nb as cn

def weigh(n: int) -> str:
    """Weigh.

    [EXAMPLES] weigh({docstring}) [/EXAMPLES]
    """
    weight = n * {tool} + int(Path("data.txt").read_text()) + int(os.environ["LAB_OFFSET"])
    return f"{{weight}} as {{uuid.uuid4() if {makes_ids} else 0}}"

def scorer(attempt):
    return (int(attempt.answer or 0) + attempt.task.target + {scorer} + int(Path("gold.txt").read_text())) % 5 / 4

tasks = [cn.Task(n, f"{{n}} of {prompt}", target=n * {target}) for n in range(1 + {tasks})]
suite = cn.Suite("s", tools=[weigh], tasks=tasks, scorer=scorer)
'''
EDITS = ["tool", "data", "gold", "environment", "scorer", "target", "prompt", "tasks", "docstring", "max_steps"]


@pytest.fixture(autouse=True)
def no_wait(monkeypatch, request):
    if "clock" not in request.node.name:
        monkeypatch.setattr("corral_nb.study.replay.SECONDS_BETWEEN_EXECUTIONS", 0)


def seeded_agent(request):
    """Its replies depend on the request's seed and on the documentation, but not on the ids that it is told."""
    system, task, *turns = (message["content"] for message in request["messages"])
    draw = random.Random(f"{request['seed']} {system} {task} {len(turns)}")
    if not turns or draw.random() < 0.4:
        return call("weigh", n=draw.randrange(9))
    return turns[-1].split()[1]


@pytest.mark.parametrize("makes_ids", [False, True])
def test_after_any_edits_the_old_file_has_a_fresh_ones_scores_and_no_request_is_sent_twice(llm, makes_ids, monkeypatch):
    llm.script, files = seeded_agent, itertools.count()
    model = cn.Model("endpoint/mock", api_base=llm.url, seed=1)

    def scores(values, path):
        Path("data.txt").write_text(str(values["data"]))
        Path("gold.txt").write_text(str(values["gold"]))
        monkeypatch.setenv("LAB_OFFSET", str(values["environment"]))
        exec(CELL.format(**values, makes_ids=makes_ids), cell := {"__name__": "cell"})
        levels = ["minimal", "comprehensive"]
        study = cn.Study(cell["suite"], model, levels=levels, repeats=2, path=path, max_steps=values["max_steps"])
        trials = study.start().wait().trials
        assert study.results.trials.equals(trials) and study.estimate().trials == 0
        return trials[["level", "task", "repeat", "status", "score"]].to_numpy().tolist()

    @settings(max_examples=10, derandomize=True)
    @given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(1, 4)), min_size=3, max_size=5))
    def check(edits):
        values, path, sent = {**dict.fromkeys(EDITS, 1), "max_steps": 3}, f"{next(files)}.db", []
        for name, value in [("tool", 1), *edits]:
            values[name] = value
            llm.requests.clear()
            kept = scores(values, path)
            sent += [re.sub(r"[0-9a-f-]{36}", "ID", json.dumps(request)) for request in llm.requests]
            assert kept == scores(values, None)
        assert len(sent) == len(set(sent))

    check()


class Lab:
    """A study whose one tool says `self.result()`, and whose agent repeats that."""

    def __init__(self, result, tasks=2, **suite_options):
        self.result, self.calls, self.requests = result, 0, 0

        def read() -> str:
            """Read."""
            self.calls += 1
            return self.result()

        self.suite = make_suite(tasks, tools=[read], **suite_options)
        self.model = cn.Model(self.agent, reuse=True, price=(1000, 0))

    def agent(self, request):
        self.requests += 1
        return call("read") if len(request["messages"]) == 2 else request["messages"][-1]["content"]

    def study(self, **options):
        return make_study(self.model, self.suite, path="s.db", **options)

    def run(self, **options):
        self.calls = self.requests = 0
        return self.study(**options).run()


def rows_in_file():
    with sqlite3.connect("s.db") as db:
        return [db.execute(f"SELECT count(*) FROM {table}").fetchone() for table in ("plans", "trials", "replies")]


def test_with_no_edit_each_call_is_repeated_once_and_nothing_is_paid_or_written(capsys):
    lab = Lab(lambda: "42")
    lab.run()
    before, estimate = rows_in_file(), lab.study().estimate()
    assert (estimate.trials, estimate.replays, estimate.replayed_calls) == (0, 2, 2) and "2 tool calls" in repr(
        estimate
    )
    results = lab.run()
    assert (lab.calls, lab.requests, rows_in_file(), results.design.unreplayed) == (2, 0, before, 0)
    assert "repeats 2 tool calls" in capsys.readouterr().err
    assert (len(lab.study().results.trials), lab.calls) == (2, 2)


def test_a_change_is_a_new_plan_and_the_earlier_keeps_its_scores_and_transcripts():
    lab = Lab(lambda: "41")
    lab.run()
    lab.result = lambda: "42"
    assert (lab.run().trials["score"].tolist(), lab.requests) == ([1, 1], 2)
    earlier = cn.load_results("s.db", plan=1)
    assert earlier.trials["score"].tolist() == [0, 0] and "42" not in str(earlier.transcript(earlier.trials["key"][0]))
    lab.result = lambda: "41"
    assert (lab.run().trials["score"].tolist(), lab.requests) == ([0, 0], 0)


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_a_resume_does_new_trials_first_and_after_an_edit_no_plan_mixes_the_two_versions():
    lab = Lab(lambda: "41", tasks=6)
    old = set(lab.run(max_cost=0.8).trials["task"])
    assert 0 < len(old) < 6
    lab.result, order = lambda: "42", []
    lab.suite.setup = lambda task: order.append(task.id)
    assert lab.run().trials["score"].tolist() == [1] * 6
    assert set(order[: 6 - len(old)]).isdisjoint(old)
    assert cn.load_results("s.db", plan=1).trials["score"].tolist() == [0] * len(old)


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_a_change_that_the_cap_cannot_pay_for_shows_no_old_score():
    lab = Lab(lambda: "41")
    lab.run()
    lab.result = lambda: "42"
    assert (
        len(lab.run(max_cost=0).trials) == len(lab.study().results.trials) == len(cn.load_results("s.db").trials) == 0
    )


def test_an_outage_during_a_replay_starts_no_plan_and_is_told():
    def down():
        raise cn.Outage("The scale is offline.")

    lab = Lab(lambda: "42")
    lab.run()
    lab.result = down
    with pytest.warns(UserWarning, match="2 stored trials could not be replayed.*offline"):
        results = lab.run()
    assert (results.trials["score"].tolist(), len(results.plans()), results.design.unreplayed) == ([1, 1], 1, 2)


def some_id():
    return uuid.uuid4().hex


@pytest.mark.parametrize(
    "result",
    [
        lambda: f"42, order {uuid.uuid4()}",
        lambda: f"42 in {tempfile.mkdtemp(dir='.')}/out.txt",
        lambda: f"42 编号{some_id()}已创建",
        lambda: json.dumps({"weight": 42, "id": random.randrange(10**11, 10**12)}),
    ],
)
def test_new_ids_pay_nothing_and_change_nothing(result):
    lab = Lab(result)
    lab.run()
    before = rows_in_file()
    assert (lab.run().trials["score"].tolist(), lab.requests, rows_in_file()) == ([1, 1], 0, before)


def test_a_tool_that_fails_once_in_a_replay_raises_no_alarm():
    lab = Lab(lambda: f"42 {some_id()}", tasks=1)
    lab.run()
    lab.result = lambda: f"42 {some_id()}" if lab.calls > 1 else 1 / 0
    assert (len(lab.run().plans()), lab.requests) == (1, 0)


def test_a_clock_pays_nothing():
    lab = Lab(lambda: f"42 at {time.strftime('%Y-%m-%d %H:%M:%S')}, or {time.ctime()}, or {time.time()}")
    lab.run()
    assert (len(lab.run().plans()), lab.requests) == (1, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("5 g, id {}", "5 mg, id {}"),
        ("5 kilograms, id {}", "5 milligrams, id {}"),
        ("https://shop.example/buy?price=1200000&sig={}", "https://shop.example/buy?price=4200000&sig={}"),
        ("重量五克{}", "重量六克{}"),
        ("0.12345678 {}", "0.12345679 {}"),
    ],
)
def test_a_change_beside_an_id_is_paid_for_once(old, new):
    lab = Lab(lambda: old.format(some_id()))
    lab.run()
    lab.result = lambda: new.format(some_id())
    results = lab.run()
    assert lab.requests == 2 and new.format("") in results.transcript(results.trials["key"][0])[-1]["content"]
    assert (len(lab.run().plans()), lab.requests) == (2, 0)


@pytest.mark.parametrize("template", ["ticket {}", "0.123456{}", "{}567.5"])
def test_other_variation_stops_before_paying_and_replay_chooses(template):
    numbers = itertools.count(1000)
    lab = Lab(lambda: f"42 {template.format(next(numbers))}")
    lab.run()
    lab.suite = make_suite(3, tools=lab.suite.tools)
    with pytest.raises(RuntimeError, match=r"read gave two different.*replay=False.*replay=True"):
        lab.run()
    assert lab.requests == 2  # The missing trial.
    kept = lab.run(replay=False)
    assert (len(kept.trials), kept.design.unreplayed, lab.calls, lab.requests) == (3, 3, 0, 0)
    assert (lab.run(replay=True).design.unreplayed, lab.calls, lab.requests) == (0, 3, 3)


@pytest.mark.parametrize(("setup", "score"), [(None, 0.5), (lambda task: {}, 1)])
def test_without_a_replay_a_trial_is_scored_again_unless_it_had_a_state(setup, score):
    lab = Lab(lambda: "42", setup=setup)
    lab.run()
    lab.suite.scorer = lambda attempt: 0.5
    assert (lab.run(replay=False).trials["score"].tolist(), lab.calls) == ([score] * 2, 0)
    assert lab.run(replay=False, max_steps=1).trials["status"].tolist() == ["max_steps"] * 2


@pytest.mark.filterwarnings("ignore:2 of 2")
@pytest.mark.parametrize("before", [{"mode": "first_reply"}, {"scorer": lambda attempt: 1 / 0}])
def test_without_a_replay_a_trial_that_cannot_stand_is_executed(before):
    Lab(lambda: "42", setup=lambda task: {}, **before).run()
    assert Lab(lambda: "42", setup=lambda task: {}).run(replay=False).trials["score"].tolist() == [1, 1]


@pytest.mark.parametrize("max_steps", [2, 3])
def test_new_ids_reach_later_calls_and_the_scorer_and_a_judge_reads_the_stored_ones(llm, max_steps):
    llm.script = lambda request: "Grade: 1"
    judge = cn.scorers.judge(cn.Model("endpoint/mock", api_base=llm.url), "Any.")

    def create(orders) -> str:
        orders[name := some_id()] = "open"
        return f"Made {name}"

    def pay(order: str, orders) -> str:
        (name,) = [name for name in orders if name.startswith(order)]
        orders[name] = "paid"
        return f"Receipt {some_id()}"

    def agent(request):
        turns = [message["content"] for message in request["messages"][2:]]
        name = turns and turns[1].split()[2]
        return call("create") if not turns else call("pay", order=name[:12]) if len(turns) == 2 else name

    def scorer(attempt):
        ((name, status),) = attempt.state["orders"].items()
        return judge(attempt)[0] * (status == "paid") * (attempt.answer in (name, "")), f"Order {name}"

    tools = [cn.tool(tool, hidden_args="orders") for tool in (create, pay)]
    suite = make_suite(tools=tools, scorer=scorer, setup=lambda task: {"orders": {}})
    study = make_study(cn.Model(agent, reuse=True), suite, max_steps=max_steps)
    study.run()
    run = study.start()
    assert (run.wait().trials["score"].tolist(), run.progress.requests, len(run.results.plans())) == ([1, 1], 0, 1)


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_a_trial_that_was_cut_short_is_checked_too():
    script = Scripted(*[call("make")] * 3, "42")
    suite = make_suite(1, tools=[cn.tool(some_id, name="make")])
    study = make_study(cn.Model(script, price=(1000, 0), reuse=True), suite, max_cost=0.001)
    assert [len(study.run().trials) for _ in range(4)] == [0, 0, 0, 1]
    assert len(script.requests) == 4


@pytest.mark.filterwarnings("ignore:2 of 2")
def test_a_scorer_that_failed_is_given_the_same_attempt():
    lab = Lab(lambda: f"42 {some_id()}", setup=lambda task: {}, scorer=lambda attempt: 1 / 0)
    assert set(lab.run().trials["status"]) == {"scorer_error"}
    lab.suite.scorer = lambda attempt: 1
    assert (lab.run().trials["score"].tolist(), lab.requests) == ([1, 1], 0)
    lab.suite.scorer = lambda attempt: 1 / 0
    assert set(lab.run().trials["status"]) == {"scorer_error"}


def test_a_function_is_asked_again_in_each_run_unless_it_is_reused():
    def scores(answer, study=make_study, **options):
        return study(cn.Model(Scripted(answer), **options), path="s.db").run().trials["score"].tolist()

    assert [scores("41"), scores("42"), scores("41", reuse=True)] == [[0, 0], [1, 1], [1, 1]]
    with pytest.raises(RuntimeError, match=r"reuse=True.*reuse=False"):
        scores("41", price=(1, 1))
    assert scores("41", price=(1, 1), reuse=False) == [0, 0]


def test_the_plans_of_one_run_share_a_cap_and_a_progress_and_execute_no_trial_twice():
    numbers = itertools.count()
    lab = Lab(lambda: f"42 {next(numbers)}", tasks=9)
    lab.model = cn.Model(lab.agent, price=(1000, 0))
    study = lab.study(max_cost=2)
    first = study.replace(suite=lab.suite.sample(2)).plan()
    run = Run(first, lambda run: [run.execute(study.plan()) for _ in range(2)])
    results, again = run.complete()
    assert 2 < len(results.trials) == len(again.trials) < 9 and lab.calls <= len(results.trials) + 2
    assert 2 <= run.spent == pytest.approx(run.progress.cost) and run.spent < 2.5
    assert run.progress.total == 2 + 9 + 9 and run.is_stopped


def test_a_stop_holds_for_a_runs_later_plans():
    lab = Lab(lambda: "42", tasks=4)
    study = lab.study()

    def stop_and_go_on(run):
        run.stop()
        return run.execute(study.plan())

    run = Run(study.replace(suite=lab.suite.sample(1)).plan(), stop_and_go_on).start()
    assert len(run.wait().trials) == len(run.outcome.trials) == 1


def test_stop_keeps_the_request_in_flight_and_cancel_counts_it():
    def ended(how):
        release, script = threading.Event(), Scripted()
        model = cn.Model(lambda request: script(request) and release.wait() and "42", price=(1000, 0))
        run = make_study(model, make_suite(3)).start()
        wait_until(lambda: script.requests)
        getattr(run, how)()
        run.join(0.2)
        release.set()
        return len(run.wait().trials), run.progress.requests, run.progress.cost > 0

    assert [ended("stop"), ended("cancel")] == [(1, 1, True), (0, 1, True)]


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_requests_sent_at_once_do_not_carry_a_run_past_its_cap(llm):
    model = cn.Model("endpoint/mock@latency=0.1", api_base=llm.url, price=(0, 50_000))  # $1 a request.
    make_study(model, make_suite(40), max_cost=10).run()
    assert len(llm.requests) == 10 and max(llm.concurrent) > 1


def test_requests_that_time_out_count_against_the_cap(llm):
    model = cn.Model("endpoint/mock@latency=5", api_base=llm.url, price=(10_000, 0))
    with pytest.warns(UserWarning, match="max_cost"):
        make_study(model, make_suite(20), timeout=0.2, max_cost=1, concurrency=2).run()
    assert len(llm.requests) <= 3


def test_an_overflow_is_asked_again(llm):
    llm.script = lambda request: "42"
    window = {"is_small": True}

    class Narrow(cn.Model):
        async def complete(self, request, **options):
            completion = await super().complete(request, **options)
            completion.status = "context_overflow" if window["is_small"] else "ok"
            return completion

    study = make_study(Narrow("endpoint/mock", api_base=llm.url), replay=False)
    assert set(study.run().trials["status"]) == {"context_overflow"}
    window["is_small"] = False
    assert study.run().trials["score"].tolist() == [1, 1]


def test_a_study_keeps_its_file_when_the_working_folder_changes():
    lab = Lab(lambda: "42")
    study = lab.study()
    study.run()
    os.mkdir("figures")
    os.chdir("figures")
    assert len(study.results.trials) == len(study.replace(timeout=5).run().trials) == 2
    assert lab.requests == 4 and os.listdir() == []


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

    model = cn.Model(model, reuse=True)
    Path("down").touch()
    make_study(model, make_suite(200), path="s.db").run()
    Path("down").unlink()
    study = make_study(model, make_suite(240), path="s.db")
    assert {f"t{number}" for number in range(200, 240)} <= set(study.run().trials["task"])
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
