"""A reply is identified by its model and its request."""

import os
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.study.reply_cache import MessageKeys, digest, model_key

from helpers import Scripted, make_study, make_suite

SOURCE = '''
import corral_nb as cn

def scale(x: int, unit: str = "g") -> int:
    """[BRIEF] Scales. [/BRIEF] [EXAMPLES] scale(1) [/EXAMPLES]"""
    return x * 2

suite = cn.Suite("s", tools=[scale], tasks=[cn.Task("t", "Go.", target="42")], scorer=cn.scorers.exact, version="v1")
'''


def after_an_edit(old="", new="", file="suite.py", **options):
    """The levels whose keys change, and how many requests that takes."""
    script, levels = Scripted(), ["minimal", "syntactical", "comprehensive", "full"]
    model = cn.Model(script, reuse=True)
    Path("suite.py").write_text(SOURCE)
    before = make_study(model, cn.load_suite("suite.py"), levels=levels, path="s.db").run().trials
    assert old in SOURCE
    Path(file).write_text(SOURCE.replace(old, new, 1))
    script.requests.clear()
    after = make_study(model, cn.load_suite(file), levels=levels, path="s.db", **options).run().trials
    return after[after["key"] != before["key"]]["level"].tolist(), len(script.requests)


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [("x * 2", "x * 3", {}), ('"s"', '"renamed"', {}), ("v1", "v2", {}), ('"42"', '"43"', {}), ("exact", "contains", {}),
     ("", "", {"max_steps": 3, "timeout": 5, "concurrency": 3})],
)  # fmt: skip
def test_code_names_targets_and_limits_are_in_no_key(old, new, options):
    assert after_an_edit(old, new, file="moved.py", **options) == ([], 0)


def test_editing_one_section_buys_only_the_levels_that_show_it():
    assert after_an_edit("scale(1)", "scale(2)") == (["comprehensive", "full"], 2)


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [('= "g"', '= "kg"', {}), ("Go.", "Stop.", {}), ("version=", 'system="Hi.", version=', {}), ("", "", {"seed": 1}), ("", "", {"formats": "xml"})],
)  # fmt: skip
def test_another_request_or_seed_is_bought(old, new, options):
    levels, requests = after_an_edit(old, new, **options)
    assert (len(levels), requests) == (4, 3)  # Two of the levels read alike.


def test_the_models_parameters_and_address_count_but_not_its_label_or_key(llm):
    def still_to_run(**options):
        model = cn.Model("endpoint/mock", **{"api_base": llm.url, **options})
        return make_study(model, path="s.db").estimate().trials

    make_study(cn.Model("endpoint/mock", api_base=llm.url), path="s.db").run()
    assert still_to_run(label="other", api_key="new") == 0
    assert [still_to_run(**each) for each in ({"temperature": 0}, {"top_p": 0.5}, {"api_base": llm.url + "2"})] == [
        2
    ] * 3


def test_two_functions_that_differ_only_in_their_data_are_two_models():
    models = [cn.Model(Scripted(answer), label=answer) for answer in ("42", "41")]
    assert cn.Study(make_suite(), models, levels="brief", path=None).run().summary()["score"].tolist() == [1, 0]


def test_a_parameter_that_is_no_json_counts_by_its_content():
    def key(**fields):
        return model_key(cn.Model(str, response_format=pydantic.create_model("Answer", **fields)))

    assert key(mass=(int, ...)) == key(mass=(int, ...)) != key(mass=(float, ...))


def test_keys_are_the_same_in_another_process():
    Path("suite.py").write_text(SOURCE)
    code = "import corral_nb as cn; s = cn.Study('suite.py', cn.Model(lambda r: 'x', reuse=True), repeats=1); print(s.estimate().trials); s.run()"
    totals = [
        subprocess.run(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True
        ).stdout
        for seed in "12"
    ]
    assert [int(each) for each in totals] == [3, 0]


def test_repeats_are_separate_requests_and_more_repeats_add_to_them(llm):
    study = make_study(cn.Model("endpoint/mock", api_base=llm.url, seed=1), make_suite(1), repeats=3)
    assert study.run().trials["key"].nunique() == 3
    study.replace(repeats=5).run()
    assert len({request["seed"] for request in llm.requests}) == len(llm.requests) == 5


def test_levels_that_render_alike_share_their_trials(llm):
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000))
    results = make_study(model, levels=["workflow", "detailed", "brief"]).run()
    assert len(llm.requests) == results.trials["cost"].sum() == 4
    assert results.summary()[["level", "same_as", "cost"]].to_numpy().tolist() == [
        ["brief", None, 1], ["detailed", None, 1], ["workflow", "detailed", 1]
    ]  # fmt: skip
    assert results.compare("detailed")["p"].isna().tolist() == [False, True]
    assert "Identical to detailed" in repr(results)


def test_two_models_that_differ_only_in_a_key_are_pointed_out(llm):
    models = [cn.Model("endpoint/mock", api_base=llm.url, api_key=f"key-of-{name}", label=name) for name in "ab"]
    with pytest.warns(UserWarning, match="a and b differ at most in their credentials"):
        cn.Study(make_suite(), models, levels="brief", path=None).run()


@given(st.lists(st.tuples(st.integers(0, 4), st.lists(st.text(max_size=3), max_size=3)), max_size=6))
def test_a_growing_conversation_has_the_keys_that_it_would_have_whole(edits):
    keys, messages = MessageKeys(), []
    for kept, texts in edits:
        messages = messages[:kept] + [{"role": "user", "content": text} for text in texts]
        assert keys.of(messages) == digest(messages)
