import html
import io
import json
import re

import pytest
from matplotlib.figure import Figure

import corral_nb as cn

from ablating_suites import RULE, make_study, make_suite, make_tool, read, reader
from helpers import call, wait_until

HOSTILE = "Use <img src=x onerror=alert(1)> for $x_1^$ only."
WARNING = "Never ask twice."


@pytest.fixture
def found():
    tools = [make_tool("gate", extra=[HOSTILE]), make_tool("lock"), make_tool("idle")]
    return cn.ablate(make_study(make_suite(tools, used=["gate", "lock"])))


@pytest.fixture(scope="module")
def shortened():
    tools = [make_tool("gate", 6, extra=[WARNING]), make_tool("lock", 6), make_tool("idle")]
    study = make_study(make_suite(tools, 25, used=["gate", "lock"]), repeats=1)
    return cn.improve(study, goal="tokens", margin=0.2, keep="Shelf 1 of lock")


def show(view, position, by_hand=None):
    """What the browser sends after a drag or a click."""
    view.act("show", json.dumps({"position": position, "byHand": by_hand or {}, "selected": 0, "message": "m"}))
    assert not view.error


def taken(view, form):
    view.act("take", form)
    marked = re.search(r"data-taken>(.*?)</pre>", view.screen.html, re.DOTALL)[1]
    view.act("take", form)
    return html.unescape(re.sub("<.*?>", "", marked))


def test_a_sentence_shows_a_trial_with_it_and_one_without(found):
    view = cn.preview(found)
    assert view.variant is None
    for page in (view.screen.html, view.still_html()):
        assert "2 sentences help." in page
        assert "▲ +1.00" in page
        assert re.search(r"Shelf 0 of idle is grey\.</span> <[^>]*>\(?not tested", page)
        assert "Send ab to gate, for order 0." in page
        assert "&#34;AB&#34;<" in page
        assert "&#34;ab&#34;<" in page
        assert "Run on " in page
        assert "<img src=x" not in page
    view.act("next_example")
    assert "for order 1." in view.screen.html


def test_each_position_is_a_level_and_a_click_holds_wherever_the_slider_is(found):
    view, gate = cn.preview(found), found.plan.source.suite.tools[0]
    for position, level in enumerate(found.levels[:-1]):
        show(view, position)
        assert view.variant == level
    show(view, 0, {0: False})
    assert gate.schema(view.variant)["description"] == f"Ask gate.\n\n{RULE.format(name='gate')}"
    show(view, len(found.levels) - 1, {1: True})
    assert view.variant.replace == found.without(HOSTILE).replace


def test_only_the_tested_text_is_called_tested(shortened):
    view, tested = cn.preview(shortened), shortened.ladder.tested
    assert view.variant == shortened.variant
    assert taken(view, "Diff").startswith("# This is the tested text. It lost under 0.2 on")
    show(view, tested + 1)
    assert taken(view, "Diff").startswith("# Not the tested text.")
    show(view, tested, {0: True})
    assert taken(view, "Python").startswith("# Not tested. It was changed by hand.")
    assert "<b>Not tested.</b>" in view.still_html()
    rungs = shortened.ladder.rungs
    show(view, tested + 1, dict.fromkeys(rungs[tested].cut - rungs[tested + 1].cut, True))
    assert view.variant == shortened.variant


def test_a_text_that_failed_its_test_says_so_and_is_not_offered_first():
    def needs_all_when_sealed(request):
        documentation, name = read(request)
        return (
            reader(request)
            if request["messages"][1]["content"] not in sealed
            else call(name, code=whole(documentation))
        )

    def whole(documentation):
        return "AB" if documentation.count("Shelf") == 2 else "ab"

    study = make_study(make_suite([make_tool("gate")], 50), needs_all_when_sealed, repeats=1)
    ids = cn.improve(study, goal="tokens", margin=0.2, run=False).sealed
    sealed = {task.prompt for task in study.suite.tasks if task.id in ids}
    found = cn.improve(study, goal="tokens", margin=0.2)
    view = cn.preview(found)
    assert view.variant is None
    show(view, found.ladder.tested)
    assert taken(view, "Diff").startswith("# This text was tested. It did not pass")


def test_what_stays_is_labelled(shortened):
    view = cn.preview(shortened)
    labels = {WARNING: "warning", "Shelf 1 of lock is grey.": "named in keep", "Shelf 0 of idle is grey.": "not tested"}
    for page in (view.screen.html, view.still_html()):
        for text, label in labels.items():
            assert re.search(rf"{text}</span> <[^>]*>\(?{label}", page)


@pytest.mark.parametrize("start", ["full", cn.Variant("detailed", rename={"gate": "door"}, hide="idle", system="Hi.")])
def test_what_is_taken_away_is_the_text_on_the_screen(start, tmp_path):
    code = {"type": "string", "description": "The code. It has two letters."}
    parameters = {"type": "object", "properties": {"code": code}, "required": ["code"]}
    gate = cn.Tool.from_schema({"name": "gate", "description": f"Ask it. {HOSTILE}", "parameters": parameters})
    suite = make_suite([gate, make_tool("lock"), make_tool("idle")], used=["gate", "lock"])
    found = cn.ablate(make_study(suite, levels=[start]))
    view = cn.preview(found)
    show(view, len(found.levels) - 1, {2: True, 4: True})

    made = {}
    exec(taken(view, "Python"), made)  # Our own code, which users will run.
    assert [tool.schema(made["shorter"]) for tool in suite.tools] == [tool.schema(view.variant) for tool in suite.tools]
    assert (made["shorter"].rename, made["shorter"].system) == (view.variant.rename, view.variant.system)

    (tmp_path / "tools.json").write_text(taken(view, "JSON"), encoding="utf-8")
    listed = cn.read_tools(tmp_path / "tools.json")
    assert [tool.name for tool in listed] == (["gate", "lock", "idle"] if start == "full" else ["door", "lock"])
    assert listed[0].parameters["properties"]["code"] == {"type": "string", "description": "The code."}
    assert "Shelf 0" not in listed[1].docstring and "Shelf 1" in listed[1].docstring
    assert "+- code (string, required): The code.\n" in taken(view, "Diff")


def test_an_ablation_s_curve_is_priced_run_and_found_again(found):
    view = cn.preview(found)
    assert (
        f"run each level: {found.plan.source.replace(levels=found.levels).estimate().trials} trials" in view.screen.html
    )
    view.act("start")
    wait_until(lambda: "<polyline" in view.screen.html)
    assert (found.ladder.rungs[0].score, found.ladder.rungs[-1].score) == (0, 1)
    again = cn.preview(found)
    show(again, 1)
    assert taken(again, "Diff").startswith("# Scored, not tested.")


def test_rows_have_the_names_that_were_sent_and_say_whose_calls_are_taken():
    def lured(request):
        documentation, name = read(request)
        return call("door" if name == "gate" or "everything" in documentation else name, key="AB")

    tools = [make_tool("gate", extra=["Use `gate` for everything."]), make_tool("lock")]
    suite = make_suite(tools, 4)
    level = cn.Variant("full", rename={"gate": "door", "gate.code": "key", "lock": "vault", "lock.code": "key"})

    def renamed(request):
        return lured(request).replace("lock", "vault")

    view = cn.preview(cn.ablate(make_study(suite, renamed, levels=[level])))
    for page in (view.screen.html, view.still_html()):
        assert "door(key)" in page and "gate(" not in page
        assert re.search(r"Use `door` for everything\.</span> <[^>]*>\(?takes calls from vault", page)


def test_a_section_can_be_off_for_one_tool():
    start = cn.Variant("full", drop="examples", only="gate")
    gate = make_tool("gate", 3, extra=["[EXAMPLES] Gone. [/EXAMPLES]"])
    found = cn.ablate(make_study(make_suite([gate, make_tool("lock")]), levels=[start]))
    assert "Gone." not in list(found.effects["text"])
    assert found.verdict().headline == "2 sentences help."
    assert found.levels[0].for_tool("gate").dropped and not found.levels[0].for_tool("lock").dropped


def test_what_has_not_run_shows_no_effect():
    view = cn.preview(cn.ablate(make_study(make_suite([make_tool("gate")], mode="agent")), run=False))
    for page in (view.screen.html, view.still_html()):
        assert "30 trials to run" in page
        assert "not tested" not in page
    study = make_study(make_suite([make_tool("gate")], 50))
    assert "has not come to its end" in cn.preview(cn.improve(study, goal="tokens", margin=0.2, run=False)).screen.html


def test_the_figure_fits_a_column_of_a_paper(found):
    figure = Figure(figsize=(3.4, 2.6))
    ax = cn.plot.effects(found, ax=figure.add_subplot())
    figure.savefig(io.BytesIO(), format="png")
    labels = [text.get_text() for text in ax.texts]
    assert labels[:2] == [f"{name}: {RULE.format(name=name)}" for name in ("gate", "lock")]
    assert labels[-1] == "2 more, all undecided"
    for text in [*ax.texts, ax.xaxis.label]:
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())
