import html
import re
import shutil

import pandas as pd

import corral_nb as cn

from helpers import DATA, Scripted, call, make_study, make_suite, wait_until


def text_of(view):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", view.screen.html)).split())


def weighing_study(**options):
    def model(request):
        return call("weigh", item="pear" if "scale" in str(request) and "pear 1" in str(request) else "<b>plum</b>")

    target = {"name": "weigh", "arguments": {"item": "pear"}}
    tasks = [cn.Task(f"t{index}", f"Weigh pear {index}.", target=target) for index in range(3)]
    suite = cn.Suite(
        "pears", tools=make_suite().tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply"
    )
    return make_study(model, suite, **{"levels": ["minimal", "brief", "detailed"], "path": "s.db", **options})


def test_a_file_opens_on_a_task_that_differs_with_the_calls_and_the_documentation():
    weighing_study().run()
    explorer = cn.explorer("s.db")
    assert explorer.trials.set_index("key").loc[explorer.key, ["task", "level"]].tolist() == ["t1", "brief"]
    assert [html.unescape(each) for each in re.findall("<mark>(.*?)</mark>", explorer.screen.html)] == [
        '"<b>plum</b>"',
        '"pear"',
    ]
    text = text_of(explorer)
    assert 'Expected weigh(item="pear")' in text and "What brief adds to weigh Puts an item on the scale." in text
    assert "<b>plum" not in explorer.screen.html


def test_filters_leave_their_trials():
    explorer = cn.explorer(weighing_study(repeats=2).run())
    assert len(explorer.trials) == 18
    explorer.act("differing")
    explorer.act("pick", "repeat", "1")
    assert explorer.trials[["task", "repeat"]].drop_duplicates().to_numpy().tolist() == [["t1", 1]]
    explorer.act("search", "PEAR 2")
    assert explorer.trials.empty and explorer.key is None and "No task fits" in text_of(explorer)
    explorer.act("differing")
    assert set(explorer.trials["task"]) == {"t2"}


def test_any_two_levels_can_be_set_side_by_side():
    explorer = cn.explorer(weighing_study().run())
    explorer.act("side", 1, "detailed")
    assert "The scale reads whole grams." in text_of(explorer).partition("Whole transcripts")[0]
    explorer.act("cell", 1, 1, True)  # With the shift key.
    changes = text_of(explorer).partition("Whole transcripts")[0]
    assert "whole grams" in changes and "Puts an item" not in changes


def frame(scores, **columns):
    """From each level's scores, by task."""
    rows = [
        {"level": level, "task": f"t{task}", "score": score}
        for level, by_task in scores.items()
        for task, score in enumerate(by_task)
    ]
    return cn.Results(pd.DataFrame(rows).assign(**columns))


def test_the_menu_of_outcomes_counts_as_failures_does_and_leaves_those_trials():
    status = ["ok", "context_overflow", "ok", "ok", "provider_error", "ok"]
    results = frame({"minimal": [0, 0, 0], "brief": [1, None, 0]}, status=status, calls=[0, 0, 1, 1, 0, 2])
    explorer = cn.explorer(results)
    for kind, count in results.failures().groupby("kind")["trials"].sum().items():
        explorer.act("outcome", kind)
        assert len(explorer.trials) == count and f"{kind} · {count} trial" in text_of(explorer)
    explorer.act("outcome", "unscored")
    assert explorer.trials["status"].tolist() == ["provider_error"]


def test_the_kinds_of_very_many_failures_are_listed_when_asked_for():
    explorer = cn.explorer(frame({"brief": [0] * 2001}, calls=0))
    assert "no_call" not in text_of(explorer)
    explorer.act("outcome", "find kinds")
    assert "no_call · 2,001 trials" in text_of(explorer) and len(explorer.trials) == 2001


def test_tasks_that_have_not_run_are_not_counted_as_alike():
    run = make_study(cn.Model(Scripted(), price=(1e6, 0)), make_suite(5), max_cost=1, concurrency=1).start()
    assert "1 of the 5 tasks have run so far" in text_of(cn.explorer(run.wait()))
    text = text_of(cn.explorer(frame({"minimal": [0, 0, 0], "brief": [1, None, 0]})))
    assert "1 of 2 tasks differs between levels. 1 more cannot be compared" in text


def test_of_many_variants_those_furthest_from_the_baseline_are_shown_and_set_beside_it():
    scores = {"comprehensive": [1, 1, 1]} | {f"variant {index}": [1, 1, 1] for index in range(30)}
    explorer = cn.explorer(frame(scores | {"variant 20": [1, 0, 0], "variant 9": [0, 1, 1]}))

    def headings():
        return re.findall('<th scope="col" title="(.*?)"', explorer.screen.html)

    assert headings()[:3] == ["comprehensive", "variant 20", "variant 9"] and len(headings()) == 6
    assert re.findall("selected>(.*?)<", explorer.screen.html) == ["comprehensive", "variant 9"]
    assert re.search(r">1\. variant 20<.*?>-0\.67<", explorer.screen.html)
    explorer.act("all_columns")
    assert len(headings()) == 31


def test_an_earlier_plan_can_be_picked_and_a_file_that_grows_is_read_again():
    study = weighing_study(levels=["minimal"])
    study.run()
    study.replace(levels=["brief", "full"]).run()
    explorer = cn.explorer("s.db")
    explorer.act("plan", "1")
    assert set(explorer.trials["level"]) == {"minimal"}

    capped = make_study(cn.Model(Scripted(), price=(1e6, 0), reuse=True), max_cost=1, path="t.db")
    capped.start().wait()
    explorer = cn.explorer("t.db")
    assert len(explorer.trials) == 1 and "data-poll" in explorer.screen.html
    capped.replace(max_cost=None).run()
    explorer.act("refresh")
    assert len(explorer.trials) == 2 and "data-poll" not in explorer.screen.html


def test_with_one_level_the_columns_are_formats():
    explorer = cn.explorer(weighing_study(levels=["brief"], formats=["json", "xml"]).run())
    assert "1 of 3 tasks differs between formats" in text_of(explorer)


def test_a_version_1_file_and_joined_files_open():
    shutil.copy(DATA / "study-v1.db", "old.db")
    old = cn.explorer("old.db")
    assert "Whole transcripts" in text_of(old)
    weighing_study().run()
    joined = cn.explorer(["old.db", "s.db"])
    assert len(joined.trials) == len(old.trials) + 9 and "Whole transcripts" in text_of(joined)


def test_only_the_rows_in_sight_of_a_large_study_are_sent():
    explorer = cn.explorer(cn.Results(pd.DataFrame({"task": range(100_000), "level": "brief", "score": 1})))
    explorer.act("move", 10**9, 0)
    assert explorer.screen.html.count("<td") <= 48 and 'title="99999 "' in explorer.screen.html
    explorer.show(make_study(Scripted()).run())
    assert explorer.key == explorer.trials["key"][0]


def changes_in(explorer):
    return [
        (tag, html.unescape(text).strip()) for tag, text in re.findall("<(del|ins) .*?>([^<]*)", explorer.screen.html)
    ]


def test_a_target_s_positional_arguments_are_named_and_a_passing_trial_has_no_mark():
    tasks = [cn.Task("t", "Weigh a pear.", target="weigh('pear')")]
    suite = cn.Suite("s", tools=make_suite().tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    explorer = cn.explorer(make_study(Scripted(call("weigh", unit="g", item="pear")), suite).run())
    assert 'Expected weigh(item="pear")' in text_of(explorer) and "<mark>" not in explorer.screen.html
    renamed = cn.Variant("brief", rename={"weigh.item": "fruit"})
    results = make_study(Scripted(call("weigh", fruit="pear", unit="kg")), suite, levels=[renamed]).run()
    assert 'Expected weigh(item="pear")' in text_of(cn.explorer(results))
    suite.tasks[0].target = "weigh('pear', 'kg')"
    assert make_study(Scripted(call("weigh", item="pear")), suite).run().first_causes.tolist() == ["missing_argument"]


def test_only_the_sentence_that_a_variant_removed_is_marked():
    def tool(prose):
        parameters = {"properties": {"x": {"type": "string", "description": prose.upper()}}}
        return cn.Tool.from_schema({"name": "f", "description": prose, "parameters": parameters})

    shorter = cn.Variant("full", replace=[tool("Weigh it. Wipe the pan.")])
    suite = make_suite(1, tools=[tool("Weigh it. Tare first. Wipe the pan.")], mode="first_reply")
    explorer = cn.explorer(make_study(Scripted(), suite, levels=["full", shorter]).run())
    assert changes_in(explorer) == [("del", "Tare first."), ("del", "- x (string, optional): TARE FIRST.")]


def test_confused_tools_are_summed_up_and_flips_are_filtered_by_direction():
    def model(request):
        task, knows = request["messages"][-1]["content"], "scale" in str(request)
        return call("weigh", item="pear") if knows != ("2" in task) else call("polish")

    study = weighing_study(levels=["minimal", "brief"])
    tools = [*study.suite.tools, cn.Tool.from_schema({"name": "polish", "description": "Polish."})]
    suite = cn.Suite("s", tools=tools, tasks=study.suite.tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    explorer = cn.explorer(study.replace(models=model, suite=suite).run())
    assert "polish in place of weigh: 3 trials (2 at minimal, 1 at brief)" in text_of(explorer)
    assert "2 better with brief 1 worse" in text_of(explorer) and "in place of" in explorer.static_html()
    for direction, tasks in [(1, {"t0", "t1"}), (-1, {"t2"}), (-1, {"t0", "t1", "t2"})]:
        explorer.act("direction", direction)
        assert set(explorer.trials["task"]) == tasks


def test_a_new_run_is_shown_and_listed_though_a_plan_was_picked():
    study = weighing_study()
    study.run()
    study.replace(repeats=2).run()
    bench, of_file = cn.workbench(study), cn.explorer("s.db")
    for view in (bench.explorer, of_file):
        view.act("plan", "1")
    bench.launcher.act("type", "repeats", "3")
    bench.launcher.start()
    for view in (bench.explorer, of_file):
        wait_until(lambda view=view: len(view.trials) == 27 and "plan 3 of 3" in text_of(view))
