import json
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.stats import binom

import corral_nb as cn
from corral_nb.checking.check import check
from corral_nb.checking.findings import p_worse, possible_loss

from benchmarks.check import HARMFUL, HARMLESS, OLD, noisy, share_called_worse, suite, tools
from helpers import ROOT, call

pytestmark = pytest.mark.filterwarnings("ignore:.*(no score|stopped early)")


@pytest.fixture(autouse=True)
def old(isolated):
    Path("old.json").write_text(json.dumps(tools(OLD)))


def test_an_edit_that_breaks_one_tool_is_worse():
    text, status = check(suite(HARMFUL), "old.json", [noisy(1, 0)], path=None, margin=0.05)
    assert status == 1 and text.startswith("## Tool documentation: the edit is worse on the tasks of `pay0`")
    assert "| 3 that use `pay0` | 1.00 | 0.00 | -1.00 | **yes**" in text and "| All 30 | 1.00 | 0.90 | -0.10 |" in text
    assert "3 tasks flipped" in text and "| `t2` | `Pay 2 by pay0.` | 1.00 | 0.00 | `pay0(amount=-1)` |" in text
    assert f"-{OLD}\n+{HARMFUL}\n" in text


@pytest.mark.parametrize(("margin", "status"), [(None, 0), (0.05, 0), (0.02, 3)])
def test_a_harmless_edit_passes_unless_the_margin_needs_more_trials(margin, status):
    text, got = check(suite(HARMLESS), "old.json", [noisy(1, 0)], path=None, margin=margin)
    assert got == status and "a loss of up to 0.037 is not ruled out" in text


def test_an_unchanged_file_needs_no_model_and_writes_nothing():
    assert check(cn.load_suite("instruments"), ROOT / "tasks" / "instruments.py") == (
        "## Tool documentation: nothing changed",
        0,
    )
    assert not Path("study.db").exists()
    with pytest.raises(ValueError, match=r"pay0 differs.*--model"):
        check(suite(HARMFUL), "old.json")
    with pytest.raises(ValueError, match="none of the suite's tools"):
        check(cn.load_suite("instruments"), "old.json")


def test_what_was_not_tested_is_said():
    Path("old.json").write_text(json.dumps([*tools(OLD)[:8], {**tools(OLD)[8], "parameters": {}}]))
    text, _ = check(suite(HARMFUL).select(["t5"]), "old.json", [noisy(1, 0)], path=None)
    assert (
        "`pay8` and `pay9`. That change was not tested" in text
        and "| 0 that use `pay0` |  |  |  | not tested |" in text
    )


@pytest.mark.parametrize("failing", ["Pay 29", "Pay"])
def test_trials_with_no_score_never_pass(failing):
    def model(request):
        if failing in request["messages"][-1]["content"]:
            raise RuntimeError("Down.")
        return noisy(1, 0)(request)

    text, status = check(suite(HARMLESS), "old.json", [model], path=None)
    assert status == 2 and "could not be scored" in text


def test_the_old_side_is_bought_once(llm):
    model = cn.Model("endpoint/mock", api_base=llm.url)
    for edit in (HARMLESS, HARMFUL, HARMFUL):
        text, _ = check(suite(edit).sample(4), "old.json", [model], repeats=2)
    assert len(llm.requests) == 3 * 8 and "Tokens a trial:" in text


def test_each_model_and_format_has_its_own_table():
    models = [cn.Model(noisy(1, broken), label=label) for label, broken in (("steady", 1), ("frail", 0))]
    text, status = check(suite(HARMFUL).select(["t0", "t1", "t2"]), "old.json", models, path=None, levels=["brief"])
    steady, frail = text.split("### ")[1:]
    assert status == 1 and "steady, json, brief" in steady and "**yes**" not in steady and "**yes**" in frail


def test_text_stays_text():
    text = "<img src=x> [a](http://b) `c` | \\| @d\n```\n# e"
    tool = cn.Tool.from_schema({**tools(OLD)[0], "description": text})
    task = cn.Task(text, text, target="pay0(1)")
    marked = cn.Suite("s", tools=[tool], tasks=[task], scorer=cn.scorers.expected_calls, mode="first_reply")

    def model(request):
        return call("pay0", amount=1 if "cents" in json.dumps(request) else text)

    summary, _ = check(marked, "old.json", [cn.Model(model, label=text)], path=None)
    html = MarkdownIt().enable("table").render(summary)
    assert "<img" not in html and "<a " not in html and "<h1" not in html
    assert html.count("@d") == 5 and html.count("<td>") == 15  # Label, id, prompt, call and diff; three whole rows.


def test_the_shuffles_give_the_exact_chance():
    assert p_worse(np.ones((1, 3)), np.zeros((1, 3))) == pytest.approx(1 / 20, abs=0.007)
    assert p_worse(np.array([[1, 1, np.nan]]), np.array([[0.5, 0, 0]])) == pytest.approx(1 / 10, abs=0.01)
    assert p_worse(np.zeros((3, 3)), np.ones((3, 3))) == p_worse(np.ones((3, 3)), np.ones((3, 3))) == 1


def test_the_possible_loss_covers_rare_and_common_losses():
    bounds = np.array([possible_loss(np.ones(90), 1.0 * (np.arange(90) >= lost)) for lost in range(91)])
    for loss in np.arange(0.005, 0.9, 0.005):
        assert binom.pmf(np.arange(91), 90, loss)[bounds >= loss].sum() >= 0.95


def test_a_noisy_model_quickly():
    assert share_called_worse(HARMFUL, 0.9, 0.1, 5) == 1 and share_called_worse(HARMLESS, 0.9, 0.1, 5) == 0
