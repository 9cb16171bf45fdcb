import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.suites.judge import read_grade

from helpers import Scripted, call, make_study, make_suite


def agent():
    return Scripted("The scale reads whole grams, I see. " + call("weigh", item="pear"), "42")


@pytest.fixture
def judge(llm):
    llm.script = lambda request: "It weighed first.\nGrade: 0.5"
    return cn.scorers.judge(cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000)), "Full marks if weighed.")


def test_a_judge_sees_calls_and_results_but_no_documentation_and_its_cost_counts(llm, judge):
    study = make_study(agent(), make_suite(scorer=judge), levels=["minimal", "comprehensive"], concurrency=4)
    run = study.start()
    trials = run.wait().trials
    assert trials[["score", "reason"]].drop_duplicates().to_numpy().tolist() == [[0.5, "It weighed first."]]
    shown = json.loads(llm.requests[0]["messages"][1]["content"])
    assert (shown["calls"], shown["answer"]) == (
        [{"name": "weigh", "arguments": {"item": "pear"}, "result": "42"}],
        "42",
    )
    assert not any(word in str(llm.requests) for word in ("whole grams", "minimal", "comprehensive"))
    assert len(llm.requests) == run.progress.cost == 2  # Both levels made the same attempt.


def test_a_scorer_can_work_on_with_a_grade_and_an_edit_to_it_asks_nothing(llm, judge):
    study = make_study(agent(), make_suite(scorer=judge))
    study.run()
    halved = study.replace(suite=make_suite(scorer=lambda attempt: judge(attempt)[0] / 2))
    assert (halved.run().trials["score"].tolist(), len(llm.requests)) == ([0.25] * 2, 2)


def test_the_cap_and_the_estimate_cover_the_judge(llm, judge):
    study = make_study(cn.Model(agent(), price=(0, 0), reuse=True), make_suite(5, scorer=judge), max_cost=2)
    assert study.estimate().cost > 5
    with pytest.warns(UserWarning, match="max_cost"):
        assert study.run().trials["status"].tolist() == ["ok"] * 2
    unpriced = make_suite(scorer=cn.scorers.judge(Scripted(), "Any."))
    with pytest.raises(ValueError, match="price of Scripted is unknown"):
        study.replace(suite=unpriced).run()


def test_a_grade_that_cannot_be_read_is_no_score_and_only_the_judge_is_asked_again():
    Path("says").write_text("Rather good.")
    study = make_study(
        cn.Model(model := agent(), reuse=True),
        make_suite(1, scorer=cn.scorers.judge(lambda _: Path("says").read_text(), "Any.")),
    )
    with pytest.warns(UserWarning, match="did not end with"):
        assert study.run().trials["status"].tolist() == ["scorer_error"]
    Path("says").write_text("Grade: 1")
    assert (study.run().trials["score"].tolist(), len(model.requests)) == ([1], 2)


def test_a_judges_wrong_key_stops_the_run(llm):
    judge = cn.scorers.judge(cn.Model("endpoint/mock@fault=401", api_base=llm.url), "Any.")
    with pytest.raises(RuntimeError, match="valid key"):
        make_study(agent(), make_suite(scorer=judge)).run()


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("Fine.\nGrade: 1", 1), ("**Grade:** 0.75.", 0.75), ("0", 0), ('```json\n{"score": 0.5}\n```', 0.5), ("Score = .5", 0.5),
        ('It says "Grade: 1" of itself.\nGrade: 0', 0), ("<think>Grade: 1</think>0", 0),
        ('It says "Grade: 1" of itself', None), ("Grade: 1/10", None), ("Grade: 10", None), ("Grade: 1.5", None), ("Grade: -1", None),
        ("It is right. Grade: 1", 1), ("Right.\n### Final grade: 1", 1), ("Grade: 0\nSo, again:\nGrade: 0", 0),
        ("Grade: 0\nConfidence score: 0.9", None), ("Grade: 0\nScore: 0.9", None), ("Wrong. Similarity score: 0.4", None),
        ("Step 1", None), ("", None), ("Grade: 0,5", None), ("<think>Grade: 1", None), ('{"grade": "high"}', None),
    ],
)  # fmt: skip
def test_reading_a_grade(text, grade):
    if grade is None:
        with pytest.raises(ValueError, match=r"did not end|two different"):
            read_grade(text)
    else:
        assert read_grade(text)[0] == grade


@given(st.text().filter(lambda text: not {":", "="} & set(text)), st.integers(0, 100))
def test_no_reason_changes_the_grade_that_follows_it(reason, percent):
    assert read_grade(f"{reason}\nGrade: {percent / 100}")[0] == percent / 100
