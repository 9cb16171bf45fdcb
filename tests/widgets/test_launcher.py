import ast
import html
import re
import threading
from pathlib import Path

import pandas as pd
import pytest

import corral_nb as cn
from corral_nb.study.run import Run
from corral_nb.widgets.curve import curve
from corral_nb.widgets.wording import IN_THE_WORKBENCH

from helpers import ROOT, Scripted, call, make_study, make_suite, wait_until


def tickers():
    return [thread for thread in threading.enumerate() if thread.name == "corral-nb-ticker"]


def finish(launcher):
    launcher.start()
    wait_until(lambda: not tickers())
    return text_of(launcher)


def text_of(view):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", view.screen.html)).split())


def in_notebook(source, **variables):
    variables["cn"] = cn
    exec(source, variables)
    return variables


def test_clicks_change_the_study_and_the_code_gives_the_same_study(llm):
    bench = cn.workbench(
        cn.Study("instruments", cn.Model("endpoint/mock", api_base=llm.url), levels="brief", timeout=9)
    )
    bench.preview.act("edit", "spin", '[BRIEF] It\'s "new". [/BRIEF]')
    bench.preview.act("add", "")
    bench.launcher.act("type", "tasks", "2")
    bench.launcher.act("type", "repeats", "1")
    bench.launcher.act("type", "cap", "")
    assert bench.study.levels[1] == bench.preview.variant and "4 trials to run" in text_of(bench.launcher)
    in_notebook(bench.launcher.code)
    assert (len(llm.requests), bench.study.estimate().trials) == (4, 0)


@pytest.mark.parametrize(
    "source",
    [
        "spins = suite.select(['spin-1', 'spin-2']); view = cn.launcher(cn.Study(spins, model, **small))",
        "view = cn.launcher(cn.Study(suite.select(['spin-1']), model, **small))",
        "view = cn.launcher(cn.Study(cn.load_suite('instruments', version='2').sample(2), model, **small))",
        "study = cn.Study(make_suite(), cn.Model('endpoint/mock', api_base=url, api_key='hush-' + 'hush'), **small); view = cn.launcher(study)",
        "view = cn.launcher(cn.Study(suite.sample(1), cn.Model('endpoint/mock', api_base=url, api_key=os.environ['MINE']), **small))",
        "def answer(request): return '42'\nview = cn.launcher(cn.Study(suite.sample(1), answer, seed=3, **small))",
    ],
)
def test_the_code_runs_the_very_study_and_shows_no_secret(source, llm, monkeypatch):
    monkeypatch.setenv("MINE", "hush-too")
    start = "import os; suite = cn.load_suite('instruments'); model = cn.Model('endpoint/mock', api_base=url)\n"
    variables = in_notebook(start + source, url=llm.url, make_suite=make_suite, small={"levels": "brief", "repeats": 1})
    view = variables["view"]
    assert "hush" not in view.code and "..." not in view.code
    for _ in range(2):
        exec(view.code, variables)
        assert variables["results"].origin.plan == view.study.results.origin.plan == 1


def test_with_one_s_own_agent_the_format_is_native_and_the_code_names_the_agent():
    source = "def mine(trial): return '42'\nview = cn.launcher(cn.Study(make_suite(), 'openai/gpt-4o', agent=mine))"
    view = in_notebook(source, make_suite=make_suite)["view"]
    assert "agent=mine," in view.code and "Formats native Levels" in text_of(view)


def test_a_variant_s_extra_tools_are_restored_only_from_the_cell():
    def polish(item: str):
        """Polish an item."""

    wider, model = cn.Variant("brief", extra=[polish]), cn.Model(Scripted(), reuse=True)
    study = make_study(model, levels=["brief", wider], path="s.db")
    study.replace(repeats=2).run()
    launcher = cn.launcher(study)
    launcher.act("restore")
    assert launcher.study.repeats == 2 and launcher.study.levels[1] is wider
    assert "Restore" not in text_of(cn.launcher(study.replace(levels=["brief"])))


def test_code_for_a_suite_that_has_no_name_runs_no_other():
    source = "view = cn.launcher(cn.Study(make_suite(), lambda request: '42'))"
    variables = in_notebook(source, make_suite=make_suite, suite=make_suite(5))
    assert variables["view"].code.startswith("# First set `suite_2` to the suite 'pears'.")
    with pytest.raises(NameError):
        exec(variables["view"].code, variables)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["brief", "full"], ["brief", "detailed", "full"]),
        (["full", "brief"], ["full", "brief", "detailed"]),
        ([cn.Variant("brief", add="examples"), "full"], ["brief +examples", "full", "detailed"]),
    ],
)
def test_a_tick_keeps_the_order_that_was_given(levels, expected):
    launcher = cn.launcher(make_study(Scripted(), levels=levels, formats=["xml", "json"]))
    launcher.act("toggle", "levels", "detailed")
    launcher.act("toggle", "formats", "native")
    assert [level.name for level in launcher.study.levels] == expected
    assert launcher.study.formats == ["xml", "json", "native"]


@pytest.mark.parametrize(
    ("name", "bad", "good", "words"),
    [
        ("tasks", "3", "1", "from 1 to 2"),
        ("repeats", "1.5", " 2", "whole number"),
        ("cap", "nan", "$2.50", "no amount"),
    ],
)
def test_a_bad_number_is_named_until_it_is_mended(name, bad, good, words):
    launcher = cn.launcher(make_study(Scripted()))
    launcher.act("type", name, bad)
    launcher.act("code")
    assert words in text_of(launcher)
    launcher.act("type", name, good)
    assert words not in text_of(launcher)


def test_a_model_is_added_with_its_address_and_the_name_of_its_key(llm, monkeypatch):
    launcher = cn.launcher(make_study(Scripted()))
    launcher.act("save_model", "", "mock", llm.url, "hush-hush")
    assert "No environment variable" in launcher.error and "hush" not in launcher.screen.html
    monkeypatch.setenv("MINE", "hush-hush")
    launcher.act("save_model", "", " mock ", llm.url.removeprefix("http://"), "MINE")
    launcher.act("code")
    assert "Finished: 4 of 4" in finish(launcher) and len(llm.requests) == 2 and not launcher.error
    assert "os.environ['MINE']" in launcher.code and "hush" not in launcher.screen.html


def test_a_model_s_form_corrects_prices_and_removes_it_and_a_bad_form_changes_nothing():
    given = cn.Model("endpoint/given", api_base="http://127.0.0.1:1/v1")
    launcher = cn.launcher(make_study(given))

    def models():
        return [(model.label, model.api_base, model.price) for model in launcher.study.models]

    launcher.act("save_model", "", "first", "127.0.0.1:2")
    launcher.act("save_model", "", "last", "127.0.0.1:3")
    launcher.act("save_model", "endpoint/last", "last", "127.0.0.1:4")
    launcher.act("save_model", "endpoint/first", "second", "127.0.0.1:5", "", "$1", "2.5")
    launcher.act("save_model", "endpoint/given", "", "", "", "0", "0")
    expected = [
        ("endpoint/given", "http://127.0.0.1:1/v1", (0, 0)),
        ("endpoint/second", "http://127.0.0.1:5", (1, 2.5)),
        ("endpoint/last", "http://127.0.0.1:4", None),
    ]
    assert models() == expected and given.price is None
    for form, words in [
        (["endpoint/last", "last", "127.0.0.1:4", "", "1", ""], "The output price '' is no amount"),
        (["endpoint/last", "second", "127.0.0.1:5"], "already"),
        (["", "given", "127.0.0.1:1/v1"], "already"),
        (["", "other", "127.0.0.1:4", "", "", "", "many"], "whole number of tokens"),
        (["", "other", "me:hush-hush@127.0.0.1:4"], "holds a password"),
        (["", ""], "Give the model's name"),
    ]:
        launcher.act("save_model", *form)
        assert words in launcher.error and models() == expected and "hush" not in launcher.screen.html
    launcher.act("remove_model", "endpoint/second")
    assert models() == expected[::2] and "second" not in text_of(launcher)


def test_results_of_another_plan_are_marked_and_never_taken_for_the_study_s_own():
    study = make_study(Scripted(), path="s.db")
    study.run()
    assert len(cn.launcher(study).results.trials) == 2
    assert "Recorded" not in text_of(cn.launcher(study))
    other = cn.workbench(study.replace(suite=make_suite(3), seed=1))
    assert other.results.trials.empty and len(other.explorer.trials) == 2
    assert "Recorded results: plan 1 of s.db" in text_of(other.launcher) and "Restore" not in text_of(other.launcher)
    assert "Recorded" not in finish(other.launcher) and len(other.explorer.trials) == 3


def test_the_choices_of_a_finished_run_are_offered_again(llm):
    study = make_study(Scripted(), make_suite(4), path="s.db")
    first = cn.launcher(study)
    first.add_level(cn.Variant("minimal", pad_to="brief"))
    first.act("save_model", "", "mock", llm.url)
    first.act("type", "tasks", "3")
    finish(first)
    second = cn.launcher(study)
    assert second.study.levels == study.levels and "The last run had other choices" in text_of(second)
    second.act("restore")
    assert second.study.levels == first.study.levels and len(second.results.trials) == 12
    assert "Finished: 12 of 12" in text_of(second)


@pytest.mark.parametrize("where", ["the cell", "the launcher"])
def test_the_cap_holds_over_every_go_on_and_every_new_launcher(where, llm):
    def cell():
        model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 1e5))
        cap = 1 if where == "the cell" else None
        return cn.launcher(make_study(model, make_suite(30), path="s.db", concurrency=1, max_cost=cap))

    first = cell()
    if where == "the launcher":
        first.act("type", "cap", "1")
    finish(first)
    asked, spent = len(llm.requests), first.run.progress.cost
    total = f"${spent:.2f} spent of a cap of $1.00"
    assert 0 < asked < 30 and total in finish(first)
    for _ in range(2):
        later = cell()
        later.act("go_on")
        wait_until(lambda: not tickers())
        assert total in text_of(later) and len(llm.requests) == asked
    later.act("type", "cap", str(2 * spent))
    assert f"${2 * spent:.2f} spent" in finish(later) and len(llm.requests) == 2 * asked


def test_going_on_waits_for_a_key_s_variable_and_the_file_never_holds_the_key(llm, monkeypatch):
    study = make_study(cn.Model(Scripted(), price=(0, 0), reuse=True), make_suite(4), path="s.db", concurrency=1)
    monkeypatch.setenv("MINE", "hush-hush")
    first = cn.launcher(study)
    first.act("save_model", "", "mock", llm.url, "MINE", "1e6", "0")
    first.act("type", "cap", "1")
    finish(first)
    assert not any(b"hush" in file.read_bytes() for file in Path().glob("s.db*"))

    monkeypatch.delenv("MINE")
    second = cn.launcher(study)
    second.act("type", "cap", "1e6")
    second.act("go_on")
    assert "Set the environment variable MINE" in text_of(second) and len(llm.requests) == 1
    monkeypatch.setenv("MINE", "hush-hush")
    assert "Finished: 8 of 8" in finish(second) and "os.environ['MINE']" in second.code


def test_stop_keeps_the_reply_under_way_and_go_on_asks_a_function_for_no_other_again():
    asked, may_answer = [], threading.Event()

    def slow(request):
        asked.append(request)
        assert may_answer.wait(60)
        return "42"

    launcher = cn.launcher(make_study(slow, make_suite(3)))
    launcher.start()
    wait_until(lambda: asked)
    launcher.stop()
    may_answer.set()
    wait_until(lambda: not tickers())
    assert "Stopped: 1 of 3" in text_of(launcher)
    assert "Finished: 3 of 3" in finish(launcher) and len(asked) == 3


def test_a_view_executes_nothing_and_offers_to_check_the_last_run():
    scored = []

    def scorer(attempt):
        scored.append(attempt)
        return float(Path("gold").read_text())

    Path("gold").write_text("1")
    study = make_study(cn.Model(Scripted(), reuse=True), make_suite(scorer=scorer), path="s.db")
    study.run()
    Path("gold").write_text("0")
    scored.clear()
    bench = cn.workbench(study)
    text = text_of(bench.launcher)
    assert not scored and bench.results.trials["score"].tolist() == [1, 1] and "Run on" in text_of(bench.explorer)
    assert "Not checked against today" in text and "2 stored trials to replay" in text and "Check against today" in text
    assert "gives other results" in finish(bench.launcher)
    assert bench.results.trials["score"].tolist() == bench.explorer.trials["score"].tolist() == [0, 0]
    assert "gives the same results" in finish(bench.launcher)


def test_stop_when_decided_is_restored_when_it_was_the_only_change(llm):
    study = make_study(cn.Model("endpoint/mock", api_base=llm.url), levels=["minimal", "brief"], path="s.db")
    first = cn.launcher(study)
    first.act("early_stop")
    finish(first)
    second = cn.launcher(study)
    second.act("restore")
    assert second.study.early_stop == 0.1 and "Finished: 4 of 4" in text_of(second)


def test_a_check_that_is_stopped_is_not_called_finished():
    def setup(task):
        wait_until(lambda: not Path("held").exists())
        return {}

    study = make_study(cn.Model(Scripted(), reuse=True), make_suite(4, setup=setup))
    study.run()
    Path("held").touch()
    launcher = cn.launcher(study)
    launcher.start()
    launcher.stop()
    Path("held").unlink()
    wait_until(lambda: not tickers())
    assert re.search("Go on.*Stopped: 4 of 4 trials scored · [01] of 4 checked", text_of(launcher))
    assert "Finished: 4 of 4 trials scored" in finish(launcher)


def test_an_ablation_in_the_same_file_does_not_hide_the_last_run(llm):
    study = cn.Study("instruments", cn.Model("endpoint/mock", api_base=llm.url), levels="brief", repeats=1)
    first = cn.launcher(study)
    first.act("type", "tasks", "2")
    finish(first)
    Run(study.replace(levels="detailed").plan("ablation")).complete()
    assert "other choices: endpoint/mock; json; brief; 2 tasks" in text_of(cn.launcher(study))


def test_an_error_shows_in_the_launcher():
    launcher = cn.launcher(make_study("openai/gpt-4o"))
    launcher.start()
    assert "OPENAI_API_KEY" in text_of(launcher) and launcher.run is None


def test_no_finding_is_named_while_failed_trials_are_tried_again():
    def setup(task):
        if task.id == "t0" and not Path("mended").exists():
            raise cn.Outage("down")
        wait_until(lambda: not Path("held").exists())
        return {}

    suite = make_suite(20, setup=setup)
    launcher = cn.launcher(
        make_study(lambda request: "42" if "scale" in str(request) else "no", suite, levels=["minimal", "brief"])
    )
    assert "Incomplete: 38 of 40 trials scored · 2 failed" in finish(launcher) and "better" in text_of(launcher)
    Path("mended").touch()
    Path("held").touch()
    launcher.start()
    during = text_of(launcher)
    Path("held").unlink()
    wait_until(lambda: not tickers())
    assert "interim" in during and "better" not in during and "Finished" in text_of(launcher)


def test_running_the_cell_again_leaves_no_second_run_or_thread(llm):
    def cell():
        model = cn.Model("endpoint/mock@latency=0.05", api_base=llm.url)
        return cn.launcher(make_study(model, make_suite(30), concurrency=1, path="s.db"))

    first = cell()
    first.start()
    first.start()
    wait_until(lambda: first.run.progress.done)
    second = cell()
    assert first.run.done and tickers() == [] and "Go on" in text_of(second)
    assert "Finished: 30 of 30" in finish(second)


@pytest.mark.parametrize(("models", "formats"), [(12, 1), (3, 4)])
def test_twelve_lines_have_twelve_looks(models, formats):
    rows = [
        {"model": f"m{model}", "format": f"f{format}", "level": level, "task": task, "score": task % 2}
        for model in range(models) for format in range(formats) for level in ("minimal", "brief") for task in range(4)
    ]  # fmt: skip
    assert len(set(re.findall('<g class="(.*?)"', curve(cn.Results(pd.DataFrame(rows)))))) == 12


def test_one_name_at_a_second_address_is_a_second_model_also_after_a_restart():
    study = make_study(Scripted(), path="s.db")
    first = cn.launcher(study)
    for port in (2, 3):
        first.act("save_model", "", "m", f"127.0.0.1:{port}")
    second = cn.launcher(study)
    second.act("restore")
    for launcher in (first, second):
        assert [(model.label, model.api_base) for model in launcher.study.models[1:]] == [
            ("endpoint/m", "http://127.0.0.1:2"),
            ("endpoint/m at 127.0.0.1:3", "http://127.0.0.1:3"),
        ]


@pytest.mark.parametrize(
    "model", ["cn.Model('endpoint/mock', api_base=url, api_key='hush-' + 'hush')", "lambda request: '42'"]
)
def test_a_typed_price_and_longest_reply_are_in_the_code(model, llm):
    source = f"study = make_study({model}, make_suite(lookups=['weigh'])); view = cn.launcher(study)"
    variables = in_notebook(source, url=llm.url, make_suite=make_suite, make_study=make_study)
    view = variables["view"]
    view.act("save_model", view.study.models[0].label, "", "", "", "1", "2", "77")
    view.act("type", "tasks", "1")
    view.add_level(cn.Variant("brief", system="Be brief."))
    code = view.code
    del variables["cn"]
    exec(view.code, variables)
    design = variables["results"].design
    (recorded,) = design.models.values()
    assert (recorded["price"], recorded["parameters"]["max_tokens"], design.lookups) == ([1, 2], 77, ["weigh"])
    assert design == view.study.results.design and "hush" not in code


def test_variants_that_never_ran_outlast_a_restart_and_an_offer_that_is_passed_over():
    def cell():
        return cn.launcher(make_study(Scripted(), path="s.db"))

    variants = [cn.Variant("brief", replace={"weigh": "Mine."}), cn.Variant("brief", system="Be brief.")]
    cell().add_levels(variants)
    second = cell()
    assert len(second.study.levels) == 1 and "You last made other choices" in text_of(second)
    second.act("type", "cap", "3")
    second = cell()
    second.act("restore")
    assert second.study.levels[1:] == variants and second.study.max_cost == 3
    third = cell()
    third.act("dismiss")
    third.act("remove_level", variants[1].name)
    last = cell()
    last.act("toggle", "levels", variants[0].name)
    assert last.study.levels[1:] == variants[:1] and "system message" not in text_of(last)


def test_a_typed_cap_holds_after_a_restart_whichever_button_is_pressed(llm):
    def cell(**options):
        model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 1e5))
        return cn.launcher(make_study(model, make_suite(30), path="s.db", concurrency=1, **options))

    first = cell()
    first.act("type", "cap", "1")
    first.act("toggle", "levels", "minimal")
    assert "The cost cap is reached. Raise it" in finish(first) and "max_cost" not in text_of(first)
    asked, later = len(llm.requests), cell()
    assert later.screen.html.count("cn-primary") == 1 and later.study.max_cost == 1
    later.act("dismiss")
    later.act("toggle", "levels", "minimal")
    assert "The cost cap is reached" in finish(later) and len(llm.requests) == asked
    assert cell(max_cost=5).study.max_cost == 5


def test_results_are_labelled_while_the_choices_are_not_theirs_and_follow_another_cell_s_run():
    study = make_study(cn.Model(Scripted(), reuse=True))
    launcher = cn.launcher(study)
    study.run()
    wait_until(lambda: "Finished: 2 of 2" in text_of(launcher))
    for is_labelled in (True, False):
        launcher.act("toggle", "levels", "full")
        assert ("earlier choices" in text_of(launcher)) == ("earlier choices" in launcher.still()) == is_labelled


def test_a_tool_that_now_always_fails_keeps_its_scores_until_the_change_is_said_to_be_meant():
    def weigh(item: str) -> str:
        """Weigh."""
        return Path("scale").read_text()

    def model(request):
        return request["messages"][-1]["content"] if len(request["messages"]) > 2 else call("weigh", item="pear")

    Path("scale").write_text("42")
    launcher = cn.launcher(make_study(cn.Model(model, reuse=True), make_suite(tools=[weigh])))
    finish(launcher)
    Path("scale").unlink()
    text = finish(launcher)
    assert (
        "press “The change is meant”" in text
        and "replay=True" not in text
        and "start_with_replay" in launcher.screen.html
    )
    assert launcher.results.trials["score"].tolist() == [1, 1] and "Not checked against" in text
    launcher.act("start_with_replay", True)
    wait_until(lambda: not tickers())
    assert launcher.results.trials["score"].tolist() == [0, 0] and launcher.study.replay is None


def test_launch_says_what_stopping_early_saved_with_a_level_undecided():
    def model(request):
        prompt, number = str(request), int(re.search(r"pear (\d+)", str(request))[1])
        return "42" if "grams" in prompt or number % 2 == ("scale" in prompt) else "no"

    study = make_study(model, make_suite(100), levels=["minimal", "brief", "detailed"], early_stop=0.1)
    launcher = cn.launcher(study)
    text, trials = finish(launcher), len(launcher.results.trials)
    assert "undecided" in text and trials < 300 and f"stopping early saved {300 - trials} of 300 trials" in text


def test_the_library_still_says_each_phrase_that_the_workbench_rewords():
    files = [file for file in (ROOT / "corral_nb").rglob("*.py") if file.name != "wording.py"]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    said = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    assert [phrase for phrase in IN_THE_WORKBENCH if phrase not in said] == []


def test_a_ladders_curve_has_tokens_on_its_axis():
    texts = {"short": "Weigh something.", "longer": "Weigh something. Puts an item on the scale."}
    levels = ["full", *(cn.Variant("full", replace={"weigh": text}, name=name) for name, text in texts.items())]
    drawn = curve(make_study(Scripted(), levels=levels).run())
    counts = [int(count) for count in re.findall(r">(\d\d+)(?: tokens)?<title>", drawn.partition("</svg>")[0])]
    assert " tokens<" in drawn and len(counts) == 3 and counts == sorted(counts)
