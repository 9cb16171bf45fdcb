import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import cloudpickle
import psutil
import pytest

import corral_nb as cn
from corral_nb.integrations.mcp import connection
from corral_nb.integrations.mcp.tools import tools_of

from helpers import ROOT, Scripted, call, make_study, make_suite, wait_until

os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
COMMAND = [sys.executable, "-S", str(ROOT / "tests" / "mock_mcp.py")]
WRITERS = ["count", "append"]


def pears(*names, arguments=(), allow=WRITERS, **env):
    entry = {
        "command": COMMAND[0],
        "args": [*COMMAND[1:], *arguments],
        "env": {"LOG": str(Path("log").resolve()), **env},
    }
    return [tool for tool in cn.mcp_tools(entry, allow=allow) if tool.name in names or not names]


def started():
    return [int(line) for line in Path("log").read_text().split()]


def assert_all_end():
    def is_gone(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, started())), 10)


def observations(model):
    """What each trial's last call gave."""
    turns = [each["messages"] for each in model.requests if len(each["messages"]) == 2 * len(model.replies)]
    return [messages[-1]["content"].removeprefix("Observation: ").split("\n\n")[0] for messages in turns]


def run(tools, *replies, tasks=1, setup=None, scorer=cn.scorers.contains, **options):
    model = Scripted(*replies, "42")
    return make_study(model, make_suite(tasks, tools=tools, setup=setup, scorer=scorer), **options).run().trials, model


def test_200_trials_on_a_read_only_server_start_it_once():
    tools = pears("look", "spawn")
    trials, model = run(tools, call("look"), tasks=200)
    assert trials.score.sum() == 200 and set(observations(model)) == {"42"}
    assert len(started()) == 2  # And once to list the tools.
    assert model.requests[0]["messages"][0]["content"].startswith("Weigh twice.\n\n")
    assert_all_end()


def test_pages_are_followed_and_a_tool_can_be_called_directly():
    tools = pears()
    assert len(tools) == 12 and tools[0]() == "42"
    with pytest.raises(cn.Outage, match="pages repeat"):
        pears(arguments=["--endless"])


@pytest.mark.parametrize(("then", "names"), [("goes on", "look fail"), ("starts again", "look"), ("refuses", "look")])
def test_an_empty_cursor_is_followed_unless_the_server_meant_it_as_the_end(then, names):
    assert [tool.name for tool in pears(arguments=["--empty-cursor", then], allow=())] == names.split()


def test_a_tool_that_is_only_for_an_app_is_offered_neither_from_a_server_nor_from_its_saved_list():
    assert [tool.name for tool in pears("look", "fail", arguments=["--app"])] == ["fail"]
    entries = [{"name": who, "inputSchema": {}, "_meta": {"ui": {"visibility": [who]}}} for who in ("app", "model")]
    Path("listed.json").write_text(json.dumps({"tools": entries}))
    with pytest.warns(UserWarning, match="only for an app"):
        assert [tool.name for tool in cn.read_tools("listed.json")] == ["model"]


def test_a_tool_that_runs_only_as_a_task_is_refused_before_any_request_if_it_would_run():
    tools, model = pears("look", "fail", arguments=["--tasks"]), Scripted(call("fail"))
    with pytest.raises(ValueError, match=r"only as MCP tasks.*: fail\."):
        make_study(model, make_suite(1, tools=tools)).run()
    assert not model.requests
    tasks = [cn.Task("t", "Fail.", target="fail()")]
    suite = cn.Suite("s", tools=tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    assert make_study(model, suite).run().trials.score.tolist() == [1]


def test_a_call_that_needs_a_capability_of_the_client_has_no_score():
    with pytest.warns(UserWarning, match="tasks extension"):
        trials, _ = run(pears("look", arguments=["--demanding"]), call("look"))
    assert trials.score.isna().all()


@pytest.mark.parametrize("offered", [["look", "picture"], ["look", "picture", "count"]], ids=["shared", "own"])
def test_a_server_that_changes_its_tools_stops_the_run_and_one_that_only_says_so_does_not(offered):
    tools = pears(*offered, arguments=["--announces", "--grows"])
    assert run(tools, call("look"), setup=lambda task: {})[0].score.tolist() == [1]
    with pytest.raises(RuntimeError, match=r"changed its tools during the run \(peel\)"):
        run(tools, call("picture"), call("peel"), setup=lambda task: {}, seed=1)


@pytest.mark.parametrize("allow", [True, None, 1])
def test_allow_takes_names(allow):
    with pytest.raises(TypeError, match="allow names each tool"):
        pears(allow=allow)


def test_what_the_server_reports_is_an_observation():
    trials, model = run(pears("fail", "refuse", "picture"), call("fail"), call("refuse"), call("picture"))
    sent = json.dumps(model.requests[-1])
    assert (trials.score[0], trials.errors[0]) == (1, 2)
    assert "No such pear." in sent and "Not today." in sent and "[image: image/png]" in sent


def test_a_dead_server_is_an_outage_and_the_next_trial_gets_a_new_one():
    def model(request):
        return "42" if len(request["messages"]) > 2 else call("die" if "pear 0" in str(request) else "look")

    with pytest.warns(UserWarning, match="Giving up"):
        trials = make_study(model, make_suite(4, tools=pears("die", "look")), concurrency=1).run().trials
    assert dict(zip(trials.task, trials.status, strict=True)) == {
        "t0": "setup_error",
        "t1": "ok",
        "t2": "ok",
        "t3": "ok",
    }


def test_a_call_that_wedges_the_server_times_out_and_the_server_is_ended(monkeypatch):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 0.2)
    trials, model = run(pears("hang", "look"), call("hang"), call("look"), timeout=1)
    assert (trials.score[0], trials.errors[0], observations(model)) == (1, 1, ["42"])
    assert_all_end()


def test_a_call_that_waits_behind_other_trials_calls_is_not_the_agents_timeout():
    trials, model = run(pears("slow"), call("slow"), tasks=6, timeout=1.5, concurrency=6)
    assert trials.errors.sum() == 0 and observations(model) == ["42"] * 6


def test_a_tool_that_may_write_is_refused_before_any_request():
    tools, model = pears(allow="count"), Scripted()
    with pytest.raises(ValueError, match=r"not marked read-only: append\."):
        make_study(model, make_suite(tools=tools)).run()
    with pytest.raises(ValueError, match="append"):
        tools[-1]()
    assert model.requests == [] and not Path("lines.txt").exists()
    assert make_study(model, make_suite(tools=tools, mode="first_reply")).run().trials.score.mean() == 1
    with pytest.raises(ValueError, match=r"'apend'.*append"):
        pears(allow=["apend"])


def test_each_trial_that_can_write_has_its_own_session_which_its_scorer_can_use():
    with pytest.raises(ValueError, match="no setup: count"):
        run(pears("count"))
    trials, model = run(
        pears("count"),
        call("count"),
        tasks=4,
        setup=lambda task: {},
        scorer=lambda attempt: attempt.state["mcp"].call("count") == "2",
    )
    assert observations(model) == ["1"] * 4 and trials.score.sum() == 4
    assert_all_end()


def test_an_async_scorer_that_would_block_the_loop_is_told_so():
    async def scorer(attempt):
        return attempt.state["mcp"].call("count")

    with pytest.warns(UserWarning, match="asyncio.to_thread"):
        run(pears("count"), setup=lambda task: {}, scorer=scorer)


def test_a_setup_gives_each_trial_its_own_command_and_folder():
    def setup(task):
        with tempfile.TemporaryDirectory() as folder:
            yield {"mcp_folder": Path(folder), "mcp_server": {"pears": [sys.executable, "-S", "server.py", task.id]}}

    Path("server.py").write_text(Path(COMMAND[-1]).read_text())
    _, model = run(pears("append", "settings", MODE="kept"), call("append"), call("settings"), tasks=3, setup=setup)
    assert sorted(observations(model)) == [f'[["t{index}"], "kept", null]' for index in range(3)]
    assert "xx" not in json.dumps(model.requests) and not Path("lines.txt").exists()


def test_trials_take_turns_at_a_store_that_the_setup_resets():
    def setup(task):
        Path("lines.txt").write_text("")
        time.sleep(0.05)

    _, model = run(pears("append"), call("append"), tasks=4, setup=setup, concurrency=4)
    assert observations(model) == ["x"] * 4


def test_no_secret_is_stored_or_shown():
    def study(number, *replies):
        arguments = ["--token", f"by-flag{number}", f"db://me:in-url{number}@host/x", "--depth=shallow"]
        tools = pears(
            "settings",
            "die",
            arguments=arguments,
            MODE="production",
            DB_PASSWORD=f"in-env-{number}",
            SETTING="unmarked",
        )
        return make_study(Scripted(*replies), make_suite(1, tools=tools), path="s.db")

    first = study(1, call("settings"), call("die"))
    with pytest.warns(UserWarning) as told:
        first.run()
    shown = repr([vars(first.suite.tools[0]), [str(each.message) for each in told], first.models[0].name.requests])
    stored = b"".join(path.read_bytes() for path in Path().glob("s.db*")).decode(errors="replace")
    assert "production" in shown and "shallow" in shown and "Giving up" in shown and "Giving up" in stored
    assert [word for word in ("by-flag", "in-url", "in-env", "unmarked") if word in shown + stored] == []


def test_an_edit_to_what_a_server_reads_shows_in_the_next_run():
    def scores():
        suite = make_suite(tools=pears("read"))
        return make_study(model, suite, path="s.db").run().trials.score.tolist()

    model = cn.Model(
        lambda request: call("read") if len(request["messages"]) < 3 else request["messages"][-1]["content"], reuse=True
    )
    Path("weight.txt").write_text("42")
    assert scores() == [1, 1]
    Path("weight.txt").write_text("41")
    assert scores() == [0, 0]


def test_a_tool_still_runs_after_the_pickling_that_takes_it_to_a_dask_worker():
    _, model = run(cloudpickle.loads(cloudpickle.dumps(pears("look"))), call("look"))
    assert observations(model) == ["42"]


def test_no_child_outlives_a_killed_process_even_in_the_middle_of_a_call():
    code = (
        f"import corral_nb as cn\ntools = cn.mcp_tools({{'command': {COMMAND[0]!r}, 'args': {COMMAND[1:]!r}, 'env': {{'LOG': 'log'}}}})\n"
        "suite = cn.Suite('s', tools=tools[:8], tasks=[cn.Task('t', 'Go.')], scorer=lambda attempt: 1)\n"
        f"cn.Study(suite, [lambda request: {call('spawn') + call('hang')!r}], levels=['brief'], repeats=1, path=None).run()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as kernel:
        try:
            wait_until(lambda: Path("log").exists() and len(started()) == 3, 120)
        finally:
            kernel.kill()
    assert_all_end()


def test_a_cancelled_run_ends_its_servers():
    running = make_study(
        Scripted(call("hang")), make_suite(4, tools=pears("hang", "count"), setup=lambda task: {})
    ).start()
    wait_until(lambda: len(started()) == 2)
    running.cancel()
    running.join()
    assert len(started()) == 2
    assert_all_end()


def test_a_config_file_as_an_editor_saves_it(monkeypatch):
    monkeypatch.setenv("PEAR_MODE", "ripe")
    entry = json.dumps(
        {"command": COMMAND[0], "args": [*COMMAND[1:], "${ABSENT:-a//b}"], "env": {"MODE": "${env:PEAR_MODE}"}}
    )
    Path("mcp.json").write_text(
        f'{{"servers": {{ // Mine.\n"a": {entry},\n"b": {{"command": "x", "disabled": true}}, /* End. */\n}}}}',
        "utf-8-sig",
    )
    assert {tool.name: tool for tool in cn.mcp_tools("mcp.json")}["settings"]() == '[["a//b"], "ripe", null]'


def entry(*arguments, **options):
    return {"command": COMMAND[0], "args": [*COMMAND[1:], *arguments], **options}


def test_a_projects_config_starts_its_server_in_the_project_with_its_env_file():
    Path("project/.vscode").mkdir(parents=True)
    Path("project/server.py").write_text(Path(COMMAND[-1]).read_text())
    Path("project/.env").write_bytes(b'# Mine.\r\nexport MODE="very ripe"\r\nDB_PASSWORD=lost\r\n')
    server = {"command": sys.executable, "args": ["-S", "server.py"], "envFile": ".env", "env": {"DB_PASSWORD": "won"}}
    Path("project/.vscode/mcp.json").write_text(json.dumps({"servers": {"a": server}}))
    tools = {tool.name: tool for tool in tools_of("project/.vscode/mcp.json")}
    assert tools["settings"]() == '[[], "very ripe", "won"]'


def test_only_what_a_config_switches_on_is_offered_and_a_shared_name_gets_its_servers(monkeypatch):
    monkeypatch.setenv("PEAR_MODE", "ripe")
    servers = {
        "a": entry(includeTools=["look", "settings", "die"], excludeTools=["die"], env={"MODE": "$PEAR_MODE"}),
        "b c": entry("b", includeTools=["settings", "hang"], disabledTools=["hang"]),
        "no tools": entry("--no-tools"),
        "off": {"command": "absent", "enabled": False},
        "excluded": {"command": "absent"},
    }
    Path(".gemini").mkdir()
    Path(".gemini/settings.json").write_text(json.dumps({"mcp": {"excluded": ["excluded"]}, "mcpServers": servers}))
    tools = cn.mcp_tools(".gemini/settings.json")
    assert [tool.name for tool in tools] == ["look", "a__settings", "b_c__settings"]
    assert tools[1]() == '[[], "ripe", null]'
    assert observations(run(tools, call("b_c__settings"))[1]) == ['[["b"], null, null]']


def test_one_bad_schema_and_logs_on_standard_output_do_no_harm(caplog):
    with pytest.warns(UserWarning, match="bad was skipped"):
        tools = pears("look", "refuse", arguments=["--bad-schema", "--noisy"])
    trials, model = run(tools, call("refuse"), call("look"))
    assert (trials.score[0], trials.errors[0], observations(model)) == (1, 1, ["42"]) and not caplog.records


def test_a_server_that_has_only_the_newest_handshake_is_reached():
    assert [tool.name for tool in cn.mcp_tools(entry("--newest"))] == ["look"]


def test_a_failure_shows_a_mistyped_folder():
    with pytest.raises(cn.Outage, match="porjects"):
        cn.mcp_tools(
            [sys.executable, "-S", "-c", "import sys; sys.exit(sys.argv[1])", str(Path("porjects").absolute())]
        )


@pytest.mark.parametrize(
    ("server", "error", "message"),
    [
        (["no-such-server"], cn.Outage, "no-such-server.*no such program"),
        ([sys.executable, "-S", "-c", "raise SystemExit('Set the ' + 'key.')"], cn.Outage, "last wrote: Set the key."),
        ([*COMMAND, "--mute"], cn.Outage, "no answer in 2 seconds"),
        ("npx server --key hunter2", FileNotFoundError, "^This is no URL and no file. Give"),
        ({"mcpServers": {"a": {"command": "x", "args": ["${input:key}"]}}}, ValueError, "input:key.*not set"),
        ({"mcpServers": {"a": {"args": []}}}, ValueError, "a needs a url, or a command"),
        (3, TypeError, "int is no MCP server"),
    ],
)
def test_a_server_that_cannot_be_had_names_the_cause(server, error, message, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 2)
    with pytest.raises(error, match=message):
        cn.mcp_tools(server)


def scale_server(kind):
    server = kind("scale", instructions="Tare first.")

    @server.tool(annotations={"readOnlyHint": True})
    def weigh(item: str, shelf: str) -> str:
        """Weigh an item."""
        return f"{item} on {shelf}: 42"

    return server


@pytest.mark.parametrize("package", ["mcp", "fastmcp"])
def test_a_server_object_with_an_argument_hidden(package):
    from fastmcp import FastMCP
    from mcp.server.mcpserver import MCPServer

    (tool,) = cn.mcp_tools(scale_server(FastMCP if package == "fastmcp" else MCPServer))
    _, model = run(
        cn.tool(tool, hidden_args=["shelf"], name="w"),
        call("w", item="pear"),
        setup=lambda task: {"shelf": Path("top")},
    )
    assert observations(model) == ["pear on top: 42"] and "Tare first.\n" in model.requests[0]["messages"][0]["content"]


def test_a_server_over_http_gets_its_headers_and_its_failure_is_an_outage():
    import uvicorn
    from mcp.server.mcpserver import MCPServer
    from starlette.responses import Response

    inner, failing = scale_server(MCPServer).streamable_http_app(), []

    async def app(scope, receive, send):
        refused = scope["type"] == "http" and (failing or (b"x-pass", b"open-sesame") not in scope["headers"])
        await (Response("open-sesame", 503) if refused else inner)(scope, receive, send)

    def failing_model(request):
        failing.append(True)
        return call("weigh", item="a", shelf="b")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        try:
            tools = cn.mcp_tools({"mcpServers": {"scale": {"url": url, "headers": {"X-Pass": "open-sesame"}}}})
            trials, model = run(tools, call("weigh", item="pear", shelf="top"), tasks=5)
            assert trials.score.sum() == 5 and set(observations(model)) == {"pear on top: 42"}
            with pytest.raises(cn.Outage, match="could not be reached") as caught:
                cn.mcp_tools(f"{url}?key=hunter22")
            assert "hunter22" not in str(caught.value)
            with pytest.warns(UserWarning, match="MCP server scale failed"):
                assert (
                    make_study(failing_model, make_suite(1, tools=tools), timeout=10).run().trials.status[0]
                    == "setup_error"
                )
        finally:
            server.should_exit = True
            thread.join()
    with pytest.raises(cn.Outage, match="could not be reached"):
        tools[0](item="a", shelf="b")


def test_the_real_git_server_with_a_fresh_repository_for_each_trial():
    def git(folder, *words):
        return subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True, check=True).stdout

    def setup(task):
        with tempfile.TemporaryDirectory() as folder:
            git(folder, "init", "-b", "main")
            git(folder, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-m", "Start")
            yield {"mcp_server": ["mcp-server-git", "--repository", folder], "mcp_folder": folder}

    def has_the_branch(attempt):
        return git(attempt.state["mcp_folder"], "branch").split() == ["*", "main", "pear"]

    def model(request):
        knows = "Creates a new branch" in request["messages"][0]["content"] and len(request["messages"]) == 2
        return call("git_create_branch", repo_path=".", branch_name="pear") if knows else "Done."

    tools = [tool for tool in cn.mcp_tools(["mcp-server-git"], allow="git_create_branch") if "branch" in tool.name]
    levels = cn.designs.by_sentence(tools)[:2]
    trials = (
        make_study(model, make_suite(1, tools=tools, setup=setup, scorer=has_the_branch), levels=levels).run().trials
    )
    assert dict(zip(trials.level, trials.score, strict=True)) == {"comprehensive": 1, levels[1].name: 0}
