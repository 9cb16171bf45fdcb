import random

import pytest

import corral_nb as cn

from helpers import make_study, make_suite

LEVELS = ["minimal", "brief", "detailed", "workflow"]  # The last two read alike.


def noisy(request):
    """Only [DETAILED] helps. The same request always gets the same reply."""
    system, task = (message["content"] for message in request["messages"])
    chance = 0.95 if "whole grams" in system else 0.3
    return "42" if random.Random(f"{task} {'whole grams' in system}").random() < chance else "7"


def study_of(price=None, tasks=200, **options):
    return make_study(
        cn.Model(noisy, price=price, reuse=True), make_suite(tasks), **{"levels": LEVELS, "early_stop": 0.1, **options}
    )


def bought(results):
    return results.trials.groupby("level")["task"].nunique().to_dict()


def test_each_level_stops_when_it_is_decided_and_the_baseline_with_the_last():
    study = study_of(path="s.db")
    assert study.estimate().trials == 600 and "the most that it can cost" in repr(study.estimate())
    run = study.start()
    tasks = bought(run.wait())
    assert tasks["detailed"] == tasks["workflow"] < tasks["brief"] == tasks["minimal"] < 100
    assert run.progress.done == run.progress.total == run.progress.requests == tasks["detailed"] + 2 * tasks["brief"]
    again = study.start()
    assert bought(again.wait()) == tasks and study.estimate().trials == again.progress.requests == 0


@pytest.mark.filterwarnings("ignore:The run stopped early")
def test_it_buys_the_same_trials_at_any_concurrency_and_after_stops():
    whole = study_of().run()
    pieces = study_of((0, 1e6), concurrency=7, max_cost=100)
    runs = 0
    while pieces.estimate().trials:
        results, runs = pieces.run(), runs + 1
    assert runs > 2 and results.trials["key"].tolist() == whole.trials["key"].tolist()


def test_a_plan_that_stopped_within_stored_trials_is_the_one_shown():
    study_of(tasks=80, early_stop=None, path="s.db").run()
    study_of(tasks=80, path="s.db").run()
    assert cn.load_results("s.db").design.early_stop == 0.1


def test_the_estimate_says_when_nothing_can_be_saved():
    assert "too few for early_stop" in repr(study_of(tasks=30).estimate())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"early_stop": 5}, "between 0 and 1"),
        ({"levels": "brief"}, "two levels"),
        ({"levels": LEVELS[2:]}, "read alike"),
    ],
)
def test_a_design_that_cannot_stop_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        study_of(**options).run()
