import io

import pytest
from matplotlib.figure import Figure

import corral_nb as cn
from corral_nb.widgets.heat_map import HeatMap

from ablating_suites import RULE, make_study, make_suite, make_tool

HOSTILE = "Use <img src=x onerror=alert(1)> for $x_1^$ only."


@pytest.fixture
def found():
    tools = [make_tool("gate", extra=[HOSTILE]), make_tool("safe"), make_tool("idle")]
    return cn.ablate(make_study(make_suite(tools, used=["gate", "safe"])))


def test_a_sentence_shows_a_trial_with_it_and_one_without(found):
    view = HeatMap(found)
    for html in (view.screen.html, view.still_html()):
        assert "2 sentences help." in html
        assert "▲ +1.00" in html
        assert "not tested: no task uses it" in html
        assert "Send ab to gate, for order 0." in html
        assert "&#34;AB&#34;<" in html
        assert "&#34;ab&#34;<" in html
    view.act("next_example")
    assert "for order 1." in view.screen.html


def test_every_row_can_be_reached_by_keyboard_and_text_stays_text(found):
    view, reached = HeatMap(found), set()
    for _ in range(12):
        reached.add(view.selected)
        assert "<img" not in view.screen.html + view.still_html()
        view.act("move", 1, 0)
        assert not view.error
    assert reached == set(range(9))
    view.act("move", -1e9, 0)
    view.act("move", 0, -1)
    assert "▸ 2 undecided sentences" in view.screen.html
    assert "Shelf 0 of gate" not in view.screen.html


def test_striking_out_makes_a_variant_that_joins_the_study(found):
    view, study = HeatMap(found), found.plan.source
    view.act("strike_all", "undecided")
    gate, _, idle = study.suite.tools
    assert gate.schema(view.variant)["description"] == f"Ask gate.\n\n{RULE.format(name='gate')}"
    assert idle.render(view.variant) == idle.render("comprehensive")
    view.act("add", "")
    assert [level.name for level in study.levels] == ["comprehensive", "comprehensive less 4 sentences"]
    view.act("strike")
    assert "You have struck out 1 sentence that helps." in view.screen.html
    view.act("add", "comprehensive less 4 sentences")
    assert "Duplicate" in view.error
    assert len(study.levels) == 2


def test_an_ablation_that_has_not_run_shows_its_price_and_no_effect():
    view = HeatMap(cn.ablate(make_study(make_suite([make_tool("gate")], mode="agent")), run=False))
    for html in (view.screen.html, view.still_html()):
        assert "30 trials to run" in html
        assert "not tested" not in html


def test_the_figure_fits_a_column_of_a_paper(found):
    figure = Figure(figsize=(3.4, 2.6))
    ax = cn.plot.effects(found, ax=figure.add_subplot())
    figure.savefig(io.BytesIO(), format="png")
    labels = [text.get_text() for text in ax.texts]
    assert labels[:2] == [f"{name}: {RULE.format(name=name)}" for name in ("gate", "safe")]
    assert labels[-1] == "2 more, all undecided"
    for text in [*ax.texts, ax.xaxis.label]:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())
