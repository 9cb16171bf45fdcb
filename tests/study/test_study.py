import asyncio
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter

import pytest

import corral_nb as cn

from benchmarks.soak import soak
from helpers import Scripted, make_study, make_suite, wait_until


@pytest.fixture
def paused():
    """A study whose model stops answering after seven requests, until it is released."""
    release, requests = threading.Event(), []

    def model(request):
        requests.append(request)
        return "42" if len(requests) <= 7 or release.wait() else ""

    study = make_study(
        cn.Model(model, reuse=True), make_suite(10), levels=["minimal", "brief", "detailed"], path="s.db"
    )
    run = study.start()
    wait_until(lambda: len(requests) > 7)
    yield study, run, release
    release.set()
    run.join()


def test_a_run_stopped_early_is_paired_and_interim_and_goes_on(paused):
    study, run, release = paused
    run.cancel()
    results = run.wait()
    assert sorted(Counter(results.trials["task"]).values()) == [1, 3, 3]
    assert "interim: 7 of 30" in repr(results)
    release.set()
    assert study.estimate().trials == 23
    assert "interim" not in repr(study.run())


def test_a_reader_can_watch_and_a_second_writer_is_refused(paused):
    study, run, _ = paused
    assert len(cn.load_results("s.db").trials) == len(run.results.trials) == 7
    with pytest.raises(RuntimeError, match="Another run is writing"):
        study.run()
    with pytest.raises(TimeoutError):
        run.wait(0.01)


def test_run_blocks_and_start_awaits_inside_a_running_loop():
    async def notebook():
        return make_study(Scripted()).run(), await make_study(Scripted()).start()

    assert [results.trials["score"].sum() for results in asyncio.run(notebook())] == [2, 2]


@pytest.mark.parametrize(("options", "peak"), [({}, 6), ({"max_concurrency": 2}, 2)])
def test_concurrency_is_bounded(llm, options, peak):
    make_study(cn.Model("endpoint/mock@latency=0.2", api_base=llm.url), make_suite(12, **options), concurrency=6).run()
    assert max(llm.concurrent) == peak


def test_load_results_shows_the_latest_plan_and_counts_the_rest():
    for levels in (["minimal", "brief"], ["detailed"], ["minimal", "brief"], ["brief"]):
        make_study(Scripted(), levels=levels, path="s.db").run()
    results = cn.load_results("s.db")
    assert set(results.trials["level"]) == {"brief"}
    assert "4 other trials" in repr(results)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_study(str, levels=["chatty"]), "'chatty'.*comprehensive"),
        (lambda: make_study(str, formats=["yaml"]), "'yaml'.*native, json, react, xml"),
        (lambda: make_study(str, levels=[]), "levels is empty"),
        (lambda: make_study(str, levels=["brief", "BRIEF"]), "Duplicate level"),
        (lambda: cn.Variant("full", drop="examples", name="Brief"), "as a level is"),
        (lambda: make_study(str, repeats=0), "repeats must be"),
        (lambda: make_study(str, repeats=10**9), "2,000,000,000 trials.*at most"),
        (lambda: make_study(str, replay="no"), "True, False or None"),
        (lambda: cn.Study("instrumnets", ["local"]), "'instrumnets'.*instruments"),
        (lambda: cn.Study(make_suite(), ["local", "local"]), "Duplicate model label"),
        (lambda: cn.Model("endpoint/x"), "api_base"),
        (lambda: make_suite(0), "empty"),
        (lambda: make_suite(mode="chat"), "'chat'.*first_reply"),
        (lambda: make_suite(scorer=cn.scorers.number), r"number\(\)"),
        (lambda: cn.Suite("s", tasks=[cn.Task("a", "x")] * 2, scorer=bool), "Duplicate task id"),
        (lambda: make_study(str, make_suite(tools=[cn.Tool.from_schema({"name": "f"})])).run(), "first_reply"),
        (lambda: make_study(str, make_suite(tools=[cn.tool(lambda db: 1, name="f", hidden_args="db")])).run(), "setup"),
    ],
)
def test_bad_input_names_the_cause_and_the_choices(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(("levels", "warnings"), [(["minimal", "brief", "full"], 0), (["brief", "detailed"], 1)])
def test_an_untagged_tool_is_pointed_out_only_to_a_study_that_needs_tags(levels, warnings, recwarn):
    def weigh(item: str) -> str:
        """Weigh something."""

    make_study(Scripted(), make_suite(tools=[weigh]), levels=levels).run()
    assert sum("[flat-levels]" in str(each.message) for each in recwarn) == warnings
    assert not [each for each in recwarn if "undocumented" in str(each.message)]


@pytest.mark.filterwarnings("always")
def test_lint_warns_once_before_a_study():
    def weigh(item: str) -> str:
        """Weigh something. [BRIEF] TODO"""

    with pytest.warns(UserWarning, match="cn.lint") as caught:
        make_study(Scripted(), make_suite(tools=[weigh])).run()
    assert sum("cn.lint(suite) has 2 findings" in str(each.message) for each in caught) == 1


SCRIPT = """
import resource, signal, sys
import corral_nb as cn
signal.signal(signal.SIGINT, signal.default_int_handler)
if len(sys.argv) > 2:
    resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, 120_000))
model = cn.Model("endpoint/mock@latency=0.02", api_base=sys.argv[1])
cn.Study("instruments", model, levels=["minimal", "brief"], path="s.db", concurrency=2).run()
"""


@pytest.mark.parametrize("ending", ["kill", "interrupt", "full disk"])
def test_after_any_ending_the_file_holds_each_finished_trial_once_and_the_same_call_finishes(llm, ending):
    command = [sys.executable, "-c", SCRIPT, llm.url]
    limited = [*command, "limit"] if ending == "full disk" else command
    with subprocess.Popen(limited, stderr=subprocess.PIPE, text=True) as process:
        if ending != "full disk":
            wait_until(lambda: len(llm.requests) >= 20)
            process.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
        said = process.communicate()[1]
    assert ending != "full disk" or "free some space" in said
    assert len(llm.requests) - 2 <= len(cn.load_results("s.db").trials) < 180
    subprocess.run(command, check=True, capture_output=True)
    assert cn.load_results("s.db").trials["key"].nunique() == 180 >= len(llm.requests) - 2
    assert sqlite3.connect("s.db").execute("SELECT count(*) FROM trials").fetchone() == (180,)


def test_a_small_soak_ends_with_the_scores_of_a_clean_run(tmp_path):
    figures = soak(300, tmp_path)
    assert figures.pop("bought again") <= 3 * 64
    assert figures == {"trials": 300, "stored twice": 0, "differ from a clean run": 0, "kills": 3}


def test_copying_the_file_from_the_running_process_loses_nothing(paused):
    _, run, release = paused
    count = [
        sys.executable,
        "-c",
        "import sqlite3; print(*sqlite3.connect('s.db').execute('SELECT count(*) FROM trials'))",
    ]
    shutil.copy("s.db", "copy.db")
    assert subprocess.check_output(count, text=True) == "(7,)\n" and len(cn.load_results("copy.db").trials) == 7
    release.set()
    wait_until(lambda: run.progress.done == 30)
    assert subprocess.check_output(count, text=True) == "(30,)\n"


@pytest.mark.parametrize(
    ("is_terminal", "setting", "is_shown"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_the_progress_bar_is_for_a_terminal_and_obeys_tqdm_disable(is_terminal, setting, is_shown, monkeypatch, capsys):
    monkeypatch.setenv("TQDM_DISABLE", setting)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    make_study(Scripted()).run()
    assert ("2/2" in capsys.readouterr().err) == is_shown


def test_a_long_native_description_is_warned_of_only_at_the_study_s_levels(recwarn):
    tool = cn.Tool.from_schema({"name": "f", "description": f"Do. [DETAILED] {'Word. ' * 200}[/DETAILED]"})
    study = make_study(Scripted(), make_suite(tools=[tool], mode="first_reply"), formats="native")
    study.run()
    assert not recwarn
    with pytest.warns(UserWarning, match="1,024 characters: f at detailed.$"):
        study.replace(levels=["brief", "detailed"]).run()


def test_a_stop_does_not_wait_out_a_rate_limit(llm):
    run = make_study(cn.Model("endpoint/mock@fault=429,retry_after=250", api_base=llm.url)).start()
    wait_until(lambda: run.progress.waiting)
    run.stop()
    assert run.wait(60).trials.empty and len(llm.requests) <= 2
