from pathlib import Path

import pytest

import corral_nb as cn

from helpers import call, make_suite, wait_until


@cn.tool
def look_up(item: str) -> str:
    """[BRIEF] Gives the price of an item. [/BRIEF]"""
    return Path("price.txt").read_text()


def shopper(request):
    last = request["messages"][-1]["content"]
    return ("42" if "42" in last else "7") if len(request["messages"]) > 2 else call("look_up", item="pear")


@pytest.fixture(params=["s.db", None])
def study(request):
    Path("price.txt").write_text("42")
    suite = make_suite(tools=[look_up])
    return cn.Study(suite, cn.Model(shopper, reuse=True), levels="brief", repeats=1, path=request.param)


def says(view, words):
    return words in view.screen.html.replace("&#39;", "'") and words in view.still().replace("&#39;", "'")


def test_stored_results_count_as_checked_only_once_a_run_has_replayed_them(study):
    assert says(cn.explorer(study.run()), "with the code as it was then")
    view = cn.explorer(study.results)
    assert says(view, "Not checked against today's code.")
    assert says(cn.explorer(study.replace(replay=False).run()), "Not checked against today's code: 2 trials")
    assert says(cn.explorer(study.run()), "Checked against the code on")


@pytest.mark.parametrize("levels", ["brief", ["brief", "minimal"]])
def test_a_replay_that_finds_a_change_marks_the_other_views_of_its_file(study, levels):
    study.run()
    other = study.replace(levels="minimal")
    view = cn.explorer(other.run())
    assert not says(view, "may no longer hold")
    Path("price.txt").write_text("7")
    assert not says(cn.explorer(study.replace(levels=levels).run()), "may no longer hold")
    wait_until(lambda: says(view, "may no longer hold"))
    assert says(cn.explorer(other.results), "may no longer hold")
    assert not says(cn.explorer(other.run()), "may no longer hold")
