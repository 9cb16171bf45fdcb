import re
import threading

import corral_nb as cn
from corral_nb.widgets.heat_map import HeatMap

import ablating_suites as doors
from helpers import make_study, make_suite, wait_until


def reader(request):
    return "42" if "whole grams" in str(request) else "0"


def open_panel(model, **options):
    bench = cn.workbench(make_study(model, make_suite(6, mode="first_reply"), **options))
    bench.preview.act("mode", "what matters")
    return bench, bench.preview.ablation


def run_to_its_end(panel):
    panel.act("start")
    wait_until(lambda: ">Stop<" not in panel.screen.html)


def test_preview_shows_what_was_found_as_a_heat_map():
    found = cn.ablate(make_study(reader, make_suite(6), levels="comprehensive"))
    assert isinstance(cn.preview(found), HeatMap)


def test_what_is_struck_out_joins_the_workbench_s_study():
    bench, panel = open_panel(reader)
    assert "60 trials to run" in panel.screen.html and panel.heat_map is None
    run_to_its_end(panel)
    panel.heat_map.by_hand = {0: True}
    panel.heat_map.act("add")
    assert bench.study.levels[-1] == panel.heat_map.variant
    assert "▲" in bench.static_html()
    panel.act("choose", "level", "detailed")
    assert panel.heat_map is None


def test_going_on_does_not_grant_the_cap_anew(llm):
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(1000, 1000), max_concurrency=1)
    _, panel = open_panel(model, max_cost=1, path="study.db")
    assert "It stops at $1.00" in panel.screen.html
    run_to_its_end(panel)
    sent = len(llm.requests)
    assert 0 < sent < 60 and "Go on" in panel.screen.html and panel.heat_map is None
    run_to_its_end(panel)
    for _ in range(2):  # As after a restart of the kernel.
        _, panel = open_panel(model, max_cost=1, path="study.db")
        assert "Go on" in panel.screen.html
        run_to_its_end(panel)
    assert len(llm.requests) == sent


def test_a_price_that_has_changed_is_shown_before_it_is_paid(llm):
    bench, panel = open_panel(cn.Model("endpoint/mock", api_base=llm.url))
    bench.launcher.act("type", "tasks", "5")
    panel.act("start")
    assert "50 trials to run" in panel.screen.html and "Run again" in panel.error and not llm.requests


def test_a_level_with_nothing_to_test_is_refused_with_the_cause():
    _, panel = open_panel(reader)
    panel.act("choose", "level", "minimal")
    assert "only their first sentences" in panel.screen.html and ">Run<" not in panel.screen.html
    assert "under “Level”" in panel.screen.html and "study.replace" not in panel.screen.html


def test_running_the_cell_again_stops_an_ablation_that_it_started(llm):
    model = cn.Model("endpoint/mock@latency=0.2", api_base=llm.url)
    _, panel = open_panel(model, path="study.db", concurrency=1)
    panel.act("start")
    wait_until(lambda: llm.requests)
    open_panel(model, path="study.db", concurrency=1)
    assert panel.run.done and len(llm.requests) < 60 and "Go on" in panel.screen.html


def untagged(tasks, model=doors.reader, **options):
    suite = doors.make_suite([doors.make_tool("gate"), doors.make_tool("lock")], tasks)
    return cn.workbench(doors.make_study(suite, model, repeats=1, **options)).preview.ablation


def test_untagged_tools_open_on_a_shortening_or_with_few_tasks_on_an_ablation():
    assert re.search(r"At most [\d,]+ trials to run", untagged(60).screen.html)
    few = untagged(3).screen.html
    assert "60 trials to run" in few and "Too few tasks" in few


def test_a_shortening_that_can_cut_nothing_gives_its_verdict():
    panel = untagged(60, lambda request: "No idea.")
    run_to_its_end(panel)
    assert "Keep: no safe cut was found." in panel.screen.html and panel.heat_map is None


def test_a_shortening_that_meets_the_cap_names_the_control(llm):
    panel = untagged(60, cn.Model("endpoint/mock", api_base=llm.url, price=(1000, 1000)), max_cost=1)
    run_to_its_end(panel)
    assert "under Launch" in panel.screen.html and "max_cost" not in panel.screen.html and "Go on" in panel.screen.html


def test_a_still_copy_that_waits_for_the_map_does_not_hold_up_the_map_s_action():
    bench, panel = open_panel(reader)
    run_to_its_end(panel)
    panel.heat_map.by_hand = {0: True}
    copying = threading.Thread(target=bench.static_html, daemon=True)

    def add():
        with panel.heat_map.drawing():
            copying.start()
            copying.join(0.5)  # By now it waits for the map.
            panel.heat_map.act("add")

    adding = threading.Thread(target=add, daemon=True)
    adding.start()
    adding.join(20)
    assert not adding.is_alive() and len(bench.study.levels) == 2
