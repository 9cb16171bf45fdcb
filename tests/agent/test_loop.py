import asyncio
import sqlite3
import sys
import threading

import numpy as np
import pytest

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.suites.task import Call

from helpers import Scripted, call, make_study, make_suite, wait_until, weigh


@pytest.mark.parametrize("format", FORMATS)
def test_a_call_is_executed_and_its_result_goes_back(format):
    answer = "<final_answer>42</final_answer>" if format == "react" else "42"
    model = Scripted(FORMATS[format].write([Call("weigh", {"item": "pear"})], {}), answer)
    results = make_study(model, make_suite(1), formats=[format]).run()
    (trial,) = results.trials.itertuples()
    assert (trial.score, trial.status, trial.steps, trial.calls, trial.errors) == (1, "ok", 2, 1, 0)
    assert "42" in model.requests[1]["messages"][-1]["content"]
    assert ("tools" in model.requests[0]) == (format == "native")
    assert [each["role"] for each in results.transcript(trial.key)] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


def test_the_agents_failures_cost_a_step_are_counted_by_kind_and_quote_no_documentation():
    replies = ['{"name": "weigh", "argu', call("wiegh"), call("weigh"), call("weigh", item="a", colour=1), "42"]
    model = Scripted(*replies)
    results = make_study(model, make_suite(1), levels=["minimal"]).run()
    assert results.trials[["score", "steps", "errors"]].to_numpy().tolist() == [[1, 5, 4]]
    assert dict(results.failures()[["kind", "times"]].to_numpy()) == {
        "unreadable_reply": 1,
        "unknown_tool": 1,
        "bad_arguments": 2,
    }
    assert "What to weigh" not in str(model.requests)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("raise", "tool_error"),
        ("exit", "tool_error"),
        ("cancel", "tool_error"),
        ("hang", "tool_timeout"),
        ("huge", None),
    ],
)
def test_a_bad_tool_harms_only_its_own_trial(fault, kind, is_async):
    release = threading.Event()

    def misbehave():
        if fault == "exit":
            sys.exit(3)
        if fault in ("raise", "cancel"):
            raise TimeoutError("no") if fault == "raise" else asyncio.CancelledError
        return release.wait() if fault == "hang" else "x" * 50_000_000

    async def misbehave_async():
        return await asyncio.sleep(999) if fault == "hang" else misbehave()

    model = Scripted(call("bad"), call("weigh", item="a"), "42")
    suite = make_suite(tools=[weigh, cn.tool(misbehave_async if is_async else misbehave, name="bad")])
    results = make_study(model, suite, timeout=1 if fault == "hang" else 60, concurrency=2).run()
    release.set()
    assert results.trials["score"].tolist() == [1, 1]
    assert results.failures()["kind"].tolist() == ([kind] if kind else [])
    assert len(str(model.requests[-1])) < 30_000


def test_the_step_limit_is_scored():
    trials = make_study(Scripted(call("weigh", item="a")), max_steps=3).run().trials
    assert trials[["status", "score", "steps"]].drop_duplicates().to_numpy().tolist() == [["max_steps", 0, 3]]


@pytest.mark.parametrize(("reply", "score"), [(call("explode"), 0), ("No tool fits.", 1), ('{"name": "expl', 0)])
def test_first_reply_executes_nothing_and_an_unreadable_reply_scores_0(reply, score):
    executed = []
    tool = cn.tool(lambda: executed.append(1), name="explode")
    suite = make_suite(1, tools=[tool], mode="first_reply", scorer=lambda attempt: np.bool_(not attempt.calls))
    assert make_study(Scripted(reply), suite).run().trials[["score", "steps"]].to_numpy().tolist() == [[score, 1]]
    assert executed == []


def test_setup_is_fresh_shares_a_thread_with_tools_and_scorer_and_is_torn_down():
    opened, closed = [], []

    def setup(task):
        opened.append(task.id)
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE notes (text)")
        yield {"db": db}
        db.close()
        closed.append(task.id)

    def note(text: str, db):
        db.execute("INSERT INTO notes VALUES (?)", [text])

    def one_note(attempt):
        return attempt.state["db"].execute("SELECT count(*) FROM notes").fetchone()[0] == 1

    suite = make_suite(tools=[cn.tool(note, hidden_args=["db"])], setup=setup, scorer=one_note)
    model = Scripted(call("note", text="a", db="mine"), call("note", text="a"), "done")
    assert make_study(model, suite, repeats=2, concurrency=4).run().trials["score"].tolist() == [1] * 4
    assert sorted(closed) == sorted(opened) and len(opened) >= 4


@pytest.mark.parametrize("moment", ["setup", "request"])
def test_teardown_runs_after_a_cancel(moment):
    events, release = [], threading.Event()

    def pause(at):
        events.append(at)
        return at == moment and release.wait()

    def setup(task):
        pause("setup")
        yield {}
        events.append("teardown")

    run = make_study(lambda request: str(pause("request")), make_suite(1, setup=setup)).start()
    wait_until(lambda: moment in events)
    run.cancel()
    threading.Timer(0.2, release.set).start()
    assert "interim: 0 of 1" in repr(run.wait())
    assert events[-1] == "teardown"


def test_faults_of_the_setup_and_the_provider_are_not_scored_and_are_retried():
    broken = ["setup", "model"]

    def fail(part):
        if part in broken:
            raise OSError(f"{part} is down")

    study = make_study(lambda request: fail("model") or "42", make_suite(1, setup=lambda task: fail("setup")))
    for part, status in [("setup", "setup_error"), ("model", "provider_error")]:
        with pytest.warns(UserWarning, match=f"{part} is down"):
            trials = study.run().trials
        assert trials["status"].tolist() == [status] and trials["score"].isna().all()
        broken.remove(part)
    assert study.run().trials["score"].tolist() == [1]


@pytest.mark.parametrize("bad", [1.5, -1, float("nan"), None, "1"])
def test_a_bad_score_is_reported_and_later_scored_from_the_stored_attempt(bad):
    scores, model = {"42": bad}, Scripted()
    study = make_study(
        cn.Model(model, reuse=True), make_suite(1, scorer=lambda attempt: scores[attempt.answer]), path="s.db"
    )
    with pytest.warns(UserWarning, match=r"scorer returned.*\[0, 1\]"):
        assert study.run().trials["status"].tolist() == ["scorer_error"]
    scores["42"] = 0.5
    assert study.run().trials[["status", "score"]].to_numpy().tolist() == [["ok", 0.5]]
    assert len(model.requests) == 1


@pytest.mark.filterwarnings("ignore:1 of 1")
def test_a_failed_scorer_is_tried_again_on_a_replayed_state():
    failures = [OSError()]

    def scorer(attempt):
        if failures:
            raise failures.pop()
        return attempt.state.get("done", 0)

    study = make_study(
        cn.Model(model := Scripted(), reuse=True), make_suite(1, scorer=scorer, setup=lambda task: {"done": 1})
    )
    assert study.run().trials["status"][0] == "scorer_error"
    assert (study.run().trials["score"][0], len(model.requests)) == (1, 1)


@pytest.mark.parametrize("path", ["../out.txt", "/tmp/corral-nb-escape", "link/out.txt", "", "a/../../out.txt"])
def test_write_file_tool_stays_in_its_folder(path, tmp_path):
    (folder := tmp_path / "trial").mkdir()
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="inside the working folder"):
        cn.WriteFileTool(path=path, content="x").handle(folder)
    assert [each.name for each in tmp_path.iterdir()] == ["trial"]
