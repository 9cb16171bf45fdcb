"""On a real LocalCluster with worker processes. The suite is defined as in a notebook, in no module."""

import os
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import corral_nb as cn

from helpers import make_study, make_suite, wait_until

CELL = '''
import os, time
import pydantic
import corral_nb as cn

class Sample(pydantic.BaseModel):
    mass: int = 1

@cn.tool
def simulate(name: str, sample: Sample = Sample()) -> str:
    """Simulate."""
    if os.path.exists(FOLDER + "/crash"):
        os.remove(FOLDER + "/crash")
        os._exit(1)
    time.sleep(0.05)
    return str(os.getpid())

tasks = [cn.Task(str(index), "Go.", target="42") for index in range(12)]
suite = cn.Suite("heavy", tools=[simulate], tasks=tasks, scorer=cn.scorers.contains)
'''


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def study(client, llm, tmp_path):
    names = {"__name__": "__main__", "FOLDER": str(tmp_path)}
    exec(CELL, names)
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000))
    return cn.Study(names["suite"], model, levels="brief", formats="native", repeats=1, executor=client)


def test_trials_run_on_the_workers_under_the_keys_of_a_local_run(study):
    results = study.run()
    workers = {
        each["content"] for key in results.trials["key"] for each in results.transcript(key) if each["role"] == "tool"
    }
    assert len(workers) == 2 and str(os.getpid()) not in workers
    assert results.trials["score"].sum() == 12
    assert study.replace(executor=None).estimate().trials == 0


def test_a_killed_worker_loses_no_trial_and_no_reply(study, llm):
    Path("crash").touch()
    assert study.run().trials["score"].tolist() == [1] * 12
    assert not Path("crash").exists() and len(llm.requests) == 36


def test_cancel_stops_the_workers_too(study, client, llm):
    run = study.replace(repeats=20).start()
    wait_until(lambda: run.progress.done >= 2)
    run.cancel()
    assert 2 <= len(run.wait().trials) < 240
    sent = len(llm.requests)
    wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    assert len(llm.requests) <= sent + 2


def test_the_cost_cap_holds_across_workers(study, llm):
    with pytest.warns(UserWarning, match="max_cost"):
        study.replace(max_cost=7).run()
    assert 7 <= len(llm.requests) <= 8


def test_a_refused_key_stops_the_run(study, llm):
    with pytest.raises(RuntimeError, match="valid key"):
        study.replace(models=cn.Model("endpoint/mock@fault=401", api_base=llm.url)).run()


def test_a_worker_replays_stored_replies_and_a_stop_keeps_those_that_it_bought(study, llm):
    study = study.replace(formats="json")
    llm.script = lambda body: "42" if len(body["messages"]) > 4 else '{"name": "missing", "arguments": {}}'
    with pytest.warns(UserWarning, match="max_cost"):
        study.replace(max_cost=4).run()
    assert study.run().trials["steps"].sum() == len(llm.requests) == 36
    run = study.replace(timeout=60).start()
    assert (run.wait().trials["score"].sum(), run.progress.total, len(llm.requests)) == (12, 12, 36)


def test_a_judge_on_a_worker_is_metered_and_asked_once(study, llm):
    llm.script = lambda body: "Grade: 0.5"
    study.suite.scorer = cn.scorers.judge(study.models[0], "Any.")
    run = study.start()
    assert (run.wait().trials["score"].sum(), run.progress.cost) == (6, 24)
    assert study.replace(timeout=60).run().trials["score"].sum() == 6 and len(llm.requests) == 24


def test_early_stop_buys_the_trials_of_a_local_run(client, llm):
    llm.script = lambda body: "42" if "scale" in body["messages"][0]["content"] else "7"
    tool = cn.Tool.from_schema({"name": "weigh", "description": "Weigh. [BRIEF] On a scale. [/BRIEF]"})
    model, suite = cn.Model("endpoint/mock", api_base=llm.url), make_suite(60, tools=[tool], mode="first_reply")
    study = make_study(model, suite, levels=["minimal", "brief"], early_stop=0.1)
    here, there = study.run().trials, study.replace(executor=client, path="there.db").run().trials
    assert there["key"].tolist() == here["key"].tolist() and len(here) == 40
