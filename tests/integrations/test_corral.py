import subprocess
import sys

import httpx
import pytest

import corral_nb as cn
from corral_nb import CorralRouter, CorralRunner, ReActAgent
from corral_nb.integrations.corral.server import SuiteServer

from helpers import Scripted, call, make_study, make_suite, serving, wait_until
from mock_corral import LateCorral, MockCorral

WEIGHER = (call("weigh", item="pear"), "180")


@pytest.fixture(params=["early A", "A", "B"])
def corral(request):
    server = MockCorral(request.param)
    with serving(server.app()) as server.url:
        yield server


def test_the_pages_example_runs_against_corral_nb_serve_search():
    def model(request):
        seen = request["messages"][-1]["content"]
        if seen.startswith("Observation"):
            return f"<final_answer>{seen.splitlines()[0]}</final_answer>"
        keyword = "Varnholm" if "Give a name" in request["messages"][0]["content"] else "tall"
        return f'<action>web_search</action><action_input>{{"keyword": "{keyword}"}}</action_input>'

    command = [sys.executable, "-m", "corral_nb", "serve", "search", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            runner = CorralRunner(CorralRouter(base_url=address), ReActAgent(model=model))
            brief = runner.bench(task_ids=["search_task"], tool_verbosity="brief", trials_per_task=3)
            full = runner.bench(task_ids=["search_task"], tool_verbosity="comprehensive", trials_per_task=3)
        finally:
            server.terminate()
    assert address.startswith("http://127.0.0.1:")
    assert (brief.average_score(), full.average_score(), full.overall_pass_hat_k(3)) == (0, 1, 1)


def test_a_study_of_either_generation_keeps_each_tasks_trials_apart(corral):
    corral.calls["t1"].append("left by a crash")
    corral.delay, model = 0.02, Scripted(*WEIGHER)
    results = make_study(model, cn.load_suite(corral.url), levels=["minimal", "full"], repeats=3, concurrency=8).run()
    assert results.trials["score"].tolist() == [1] * 12
    shown = {request["messages"][0]["content"].split("Arguments:\n")[1].split("\n")[0] for request in model.requests}
    assert shown == {"- item (string, required)", "- item (string, required): The item, at full."}


def test_a_cancel_leaves_no_state_behind(corral):
    corral.delay = 0.5
    run = make_study(Scripted(*WEIGHER), cn.load_suite(corral.url), concurrency=2).start()
    wait_until(lambda: any(corral.calls.values()))
    run.cancel()
    assert run.wait().trials.empty
    assert not any(corral.calls.values())


@pytest.mark.parametrize("route", ["tools/execute", "submit"])
@pytest.mark.filterwarnings("ignore:A teardown")
def test_a_servers_fault_is_no_score_and_is_not_resent(corral, route):
    corral.broken = route
    with pytest.warns(UserWarning, match="Crashed"):
        trials = make_study(Scripted(*WEIGHER), cn.load_suite(corral.url).select(["t1"])).run().trials
    assert trials["status"].tolist() == ["setup_error"]
    assert corral.log.count(("t1", "tools/execute")) == 1


def test_remote_trials_are_replayed_unless_there_is_a_version_and_variants_raise(corral):
    for version, again in [(None, 2), ("1", 0)]:
        model = Scripted(call("weigh"), "?")
        study = make_study(cn.Model(model, reuse=True), cn.load_suite(corral.url, version=version))
        assert "bad_arguments" in study.run().failures()["kind"].tolist()
        assert (study.estimate().trials, study.estimate().replays) == (0, again)
        assert study.start().wait().trials["steps"].sum() == len(model.requests) == 4
    with pytest.raises(ValueError, match="variant"):
        study.replace(levels=[cn.Variant("brief", add="examples")])


def test_an_argument_of_the_wrong_type_is_the_agents_failure(corral):
    model = Scripted(call("weigh", item={"name": "pear"}), "?")
    trials = make_study(model, cn.load_suite(corral.url)).run().trials
    assert (trials["score"].tolist(), trials["errors"].tolist()) == ([0, 0], [1, 1])
    assert "Error: Not a str" in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.filterwarnings("ignore:.*no score")
def test_a_scorer_that_raises_on_one_answer_does_not_block_its_task():
    corral, answers = MockCorral("early A"), iter(["It is 180 g."])
    corral.read_answer = float

    def model(request):
        return WEIGHER[0] if len(request["messages"]) == 2 else next(answers, "180")

    with serving(corral.app()) as url:
        trials = make_study(model, cn.load_suite(url).select(["t1"]), repeats=3).run().trials
        assert trials["score"].dropna().tolist() == [1, 1]
        corral.broken = "submit"
        with pytest.raises(OSError, match="restart the server"):
            CorralRouter(url).surrender_task("t1")


def test_pythons_names_for_types_and_defaults_are_shown_as_corral_means_them():
    properties = {"mode": {"type": "Literal[fast, exact]"}, "names": {"type": "list[str]"}, "n": {"default": 1}}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    corral = MockCorral("B")
    corral.tools = lambda level: [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    with serving(corral.app()) as url:
        shown = cn.load_suite(url).all_tools[0].parameters
    assert shown["required"] == ["mode", "names"] and shown["properties"]["mode"] == {"enum": ["fast", "exact"]}
    assert shown["properties"]["names"] == {"type": "array", "items": {"type": "string"}}


def test_chained_tasks_run_in_order_one_round_at_a_time():
    corral = MockCorral("B", chain=True)
    with serving(corral.app()) as url:
        make_study(
            Scripted(*WEIGHER), cn.load_suite(url), levels=["minimal", "full"], repeats=2, concurrency=8, seed=1
        ).run()
    assert [task for task, route in corral.log if route == "submit"] == ["t1", "t2"] * 4


def test_a_late_servers_dependencies_run_first_in_every_round():
    corral = LateCorral(needs={"c": ["b"], "b": ["a"], "a": []})  # The tools of a read alike at both levels.
    with serving(corral.app()) as url:
        suite = cn.load_suite(url)
        trials = make_study(model := Scripted("done"), suite, levels=["minimal", "full"], repeats=2).run().trials
        with pytest.raises(ValueError, match="b depends on a"):
            make_study(model, suite.select(["b"])).run()
    assert corral.submitted == ["a", "b", "c"] * 4 and trials["score"].tolist() == [1] * 12
    assert {request["messages"][-1]["content"] for request in model.requests} == {"a", "b done", "c done"}


@pytest.mark.parametrize(
    ("fault", "statuses"), [("400", ["provider_error", "setup_error"]), ("context", ["context_overflow", "ok"])]
)
@pytest.mark.filterwarnings("ignore:.*no score")
def test_a_task_has_no_score_after_an_outage_of_its_dependency_but_has_after_the_agents_failure(llm, fault, statuses):
    with serving(LateCorral(needs={"a": [], "b": ["a"]}).app()) as url:
        model = cn.Model(f"endpoint/mock@fault={fault},times=1", api_base=llm.url)
        assert make_study(model, cn.load_suite(url)).run().trials["status"].tolist() == statuses


def test_dependencies_in_a_circle_are_refused():
    with serving(LateCorral(needs={"a": ["b"], "b": ["a"]}).app()) as url, pytest.raises(ValueError, match="circle"):
        cn.load_suite(url)


@pytest.mark.parametrize(("has_workers", "serial"), [(False, "abc"), (True, "ab")])
def test_a_late_servers_serial_tasks_run_one_at_a_time(has_workers, serial):
    corral = LateCorral(modes={"a": "serial", "b": "serial", "c": "process", "d": "thread"}, has_workers=has_workers)
    with serving(corral.app()) as url:
        assert make_study(Scripted(), cn.load_suite(url), repeats=3, concurrency=12).run().trials["score"].sum() == 12
    assert max(sum(task in serial for task in live) for live in corral.together) == 1
    assert max(map(len, corral.together)) > 1


def test_the_router_and_the_runner(corral, llm):
    router = CorralRouter(corral.url)
    assert router.get_task_status("t1")["is_attempted"] is False
    assert router.execute_tool("t1", "weigh", {"item": "pear"}).result == "180"
    submission = router.submit_answer("t1", "180")
    assert (submission.score, submission.trial_id, router.surrender_task("t1").score) == (1, "0", 0)
    agent = cn.ToolCallingAgent("endpoint/mock", api_endpoint=llm.url, system_prompt="Be brief.")
    assert CorralRunner(router, agent).bench(trials_per_task=2, k_values=[2]).overall_pass_at_k(2) == 0
    assert llm.requests[0]["tools"] and llm.requests[0]["messages"][0]["content"].endswith("Be brief.")


@pytest.fixture
def ours():
    events = []

    def setup(task):
        events.append("open")
        yield {"notes": []}
        events.append("close")

    def note(times: int, notes) -> int:
        """[BRIEF] Notes. [/BRIEF] [DETAILED] In ink. [/DETAILED]"""
        notes.append(1 / times)
        return len(notes)

    suite = make_suite(
        tools=[cn.tool(note, hidden_args="notes")], setup=setup, scorer=lambda attempt: len(attempt.state["notes"]) == 1
    )
    server = SuiteServer(suite)
    with serving(server.app()) as server.url:
        server.events = events
        yield server


def test_our_server_runs_trials_side_by_side_and_sends_what_a_local_study_does(ours, llm):
    llm.script, model = Scripted(call("note", times=1), "ok"), cn.Model("endpoint/mock@latency=0.2", api_base=llm.url)
    for suite in (cn.load_suite(ours.url), ours.suite):
        assert make_study(model, suite.select(["t0"]), repeats=4).run().trials["score"].sum() == 4
    assert max(llm.concurrent[:8]) == 4 and llm.requests[7] == llm.requests[15]
    run = make_study(model, cn.load_suite(ours.url), repeats=4).start()
    wait_until(lambda: len(llm.requests) > 16)
    run.cancel()
    run.join()
    assert ours.beside == {} and ours.events.count("open") == ours.events.count("close")


def test_our_server_speaks_the_protocol(ours):
    router, client = CorralRouter(ours.url), httpx.Client(base_url=ours.url, trust_env=False)
    assert "In ink" in router.get_task_guide("t0", "detailed") and "In ink" not in router.get_tools_guide("t0")
    calls = [("other", {}), ("note", {}), ("note", {"times": 0}), ("note", {"times": "1"})]
    assert [router.execute_tool("t0", *each).status for each in calls] == [
        "invalid_tool",
        "invalid_args",
        "execution_error",
        "success",
    ]
    reply = client.post("/tasks/t0/submit", json={"answer": ""}).json()
    assert (reply["score"], reply["trial_id"], reply["state"]["trial_id"]) == (1, "1", "0")
    assert client.get("/tasks/t0/trials/0").json()["trial_state"]["tool_statistics"]["failed_calls"] == 3
    assert client.get("/tasks/t0/last_score").json()["score"] == 1
    assert router.get_task_status("t0")["tool_statistics"]["total_calls"] == 0
    refused = [
        client.get("/tasks/t0/tools?verbosity=BRIEF"), client.get("/tasks/none/prompt"),
        client.post("/tasks/t0/submit", content="{"), client.get("/tasks", headers={"Origin": "null"}),
        client.get("/tasks", headers={"Host": "elsewhere.invalid:8000"}),
    ]  # fmt: skip
    assert [(each.status_code, "detail" in each.json()) for each in refused] == [
        (422, True),
        (404, True),
        (400, True),
        (403, True),
        (403, True),
    ]
    assert all(client.get("/tasks", headers={"Host": host}).is_success for host in ("LocalHost:1", "[::1]:1", "[::1]"))
