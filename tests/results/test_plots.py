from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from results.frames import frame_of, results_by, results_of

import corral_nb as cn

PLOTS = ["curve", "forest", "pareto", "heatmap", "failures"]


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture
def four_lines():
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "format": format, "level": level, "task": task, "score": rng.integers(2), "input_tokens": 99 * index + 50}
        for model in ("a", "$b_") for format in ("json", "xml") for task in range(12)
        for index, level in enumerate([*cn.ToolVerbosity, "no examples", "padded"])
    ]  # fmt: skip
    return cn.Results(pd.DataFrame(rows))


def are_apart(labels):
    boxes = [label.get_window_extent() for label in labels]
    return not any(box.overlaps(other) for index, box in enumerate(boxes) for other in boxes[:index])


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_takes_and_returns_axes_with_labels_apart_and_no_global_change(name, four_lines):
    before, plot = dict(matplotlib.rcParams), getattr(cn.plot, name)
    given = pyplot.subplots()[1]
    assert plot(four_lines, ax=given) is given
    ax = plot(four_lines)
    ax.figure.canvas.draw()
    assert are_apart(ax.get_yticklabels()) and are_apart(ax.texts)
    assert dict(matplotlib.rcParams) == before


def test_the_curve_draws_our_intervals_and_joins_no_variant(four_lines):
    ax, summary = cn.plot.curve(four_lines), four_lines.summary()
    assert [len(line.get_xdata()) for line in ax.lines] == [9] * 4
    assert ax.lines[0].get_ydata().tolist() == summary["score"][:9].tolist()
    assert [bar[:, 1].tolist() for bar in ax.collections[0].get_segments()] == summary[["low", "high"]][
        :11
    ].to_numpy().tolist()
    assert [len(each.lines) for each in cn.plot.curve(four_lines, facet="model")] == [2, 2]


@pytest.mark.parametrize(("models", "formats"), [(3, 4), (12, 1), (11, 2)])
def test_many_lines_with_long_names_each_have_a_look_and_leave_the_curve_its_room(models, formats):
    names = [f"bedrock/us.anthropic.claude-3-5-sonnet-20241022-v{index}:0" for index in range(models)]
    frame = frame_of(minimal=[0, 1], full=[1, 1]).assign(input_tokens=1500)
    ax = cn.plot.curve(cn.Results(pd.concat([frame.assign(model=name, format=index) for name in names for index in range(formats)])))  # fmt: skip
    ax.figure.canvas.draw()
    looks = {(line.get_color(), line.get_marker(), line.get_linestyle()) for line in ax.get_legend().legend_handles}
    legend, figure = ax.get_legend().get_window_extent(), ax.figure.bbox
    assert len(looks) == models * formats and ax.figure.axes == [ax]
    assert ax.bbox.width > 0.8 * figure.width and ax.bbox.height > 2.8 * ax.figure.dpi
    assert legend.x1 <= figure.x1 and legend.y1 <= figure.y1 and not legend.overlaps(ax.bbox)
    assert ax.get_xticklabels()[0].get_text() == "minimal\n1,500"


@pytest.mark.filterwarnings("error:Glyph")
def test_a_letter_that_the_default_font_lacks_is_drawn_from_another():
    name = "\N{HIRAGANA LETTER NO}"  # One of matplotlib's own fonts has it.
    ax = cn.plot.curve(cn.Results(frame_of(**{"minimal": [0], name: [1]})))
    ax.figure.canvas.draw()
    assert len(ax.get_xticklabels()[1].get_fontfamily()) == 2


def test_the_forest_draws_each_question():
    frames = {"a": frame_of(minimal=[0] * 20, full=[1] * 20), "b": frame_of(minimal=[0] * 20, full=[0] * 20)}
    results = results_by("model", **{name: frame.assign(half=frame["task"] // 10, steps=1 + frame["score"]) for name, frame in frames.items()})  # fmt: skip
    for question, answer, labels in [
        ({"pool": "model", "within": "half"}, results.compare("minimal", pool="model", within="half"), ["0, full", "1, full"]),
        ({"pool": "model", "metric": "steps"}, results.compare("minimal", pool="model", metric="steps"), ["full"]),
        ({"interaction": "model"}, results.interaction("minimal"), ["full, b less a"]),
    ]:  # fmt: skip
        ax = cn.plot.forest(results, **question)
        drawn = [bar[:, 0].tolist() for bar in ax.collections[0].get_segments()]
        assert drawn == answer[["low", "high"]].to_numpy().tolist()
        assert [label.get_text() for label in ax.get_yticklabels()] == labels
        assert ("equal weights" in ax.get_title("right")) == ("pool" in question)


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_fits_a_journals_column_and_its_pdf_has_no_type_3_font(name):
    frame = frame_of(**{level: np.arange(12) < 2 + step for step, level in enumerate(cn.ToolVerbosity)})
    frame["input_tokens"] = 400 + 12 * frame.index
    models = ["first-model-4.5", "second-model", "third-model-120b"]
    results = cn.Results(pd.concat([frame.assign(model=model, format=format) for model in models for format in ("react", "native")]))  # fmt: skip
    figure, ax = pyplot.subplots(figsize=(3.4, 2.6))
    getattr(cn.plot, name)(results, ax=ax)
    figure.canvas.draw()
    assert min(ax.get_position().size) > 0.45 and are_apart(ax.get_yticklabels())
    assert all(figure.bbox.padded(1).contains(*corner) for corner in ax.get_tightbbox().corners())
    pyplot.savefig("f.pdf")
    assert b"/Type3" not in Path("f.pdf").read_bytes() and b"/CIDFontType2" in Path("f.pdf").read_bytes()


def test_a_pooled_curve_weighs_models_alike_and_leaves_out_what_one_of_them_lacks():
    strong, weak = frame_of(minimal=[[1] * 5] * 4, brief=[1] * 4, full=[1] * 4), frame_of(minimal=[0] * 4, full=[0, 1])
    ax = cn.plot.curve(results_by("model", strong=strong, weak=weak), pool="model")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [0.5, np.nan, 0.75])
    assert ax.get_xticklabels()[2].get_text() == "full\n2 tasks"
    with pytest.raises(ValueError, match="Cannot pool over 'model'"):
        cn.plot.curve(results_by("model", strong=strong, weak=weak), pool="model", facet="model")


def test_each_suite_has_a_panel_in_which_a_model_keeps_its_colour():
    lab = pd.concat([frame_of(minimal=[0, 0], full=[0, 1]).assign(model=name) for name in "ab"])
    results = results_by("suite", lab=lab, ward=frame_of(minimal=[1], full=[0]).assign(model="b"))
    first, second = cn.plot.curve(results, facet="suite")
    assert [first.get_title("left"), second.get_title("left")] == ["lab", "ward"]
    assert first.lines[1].get_ydata().tolist() == [0, 0.5] and second.lines[1].get_ydata().tolist() == [1, 0]
    assert first.lines[0].get_color() != first.lines[1].get_color() == second.lines[1].get_color()
    assert cn.plot.curve(results, facet="suite", pool="model")[1].lines[0].get_ydata().tolist() == [1, 0]


def test_against_tokens_each_model_has_a_front_and_against_cost_all_share_one():
    used = {"minimal": {"input_tokens": 100, "cost": 1}, "full": {"input_tokens": 200, "cost": 2}}
    results = results_by("model", a=frame_of(used, minimal=[0.8], full=[0.9]), b=frame_of(used, minimal=[0.1], full=[0.2]))  # fmt: skip
    assert [line.get_ydata().tolist() for line in cn.plot.pareto(results).lines] == [[0.8, 0.9], [0.1, 0.2]]
    assert [line.get_ydata().tolist() for line in cn.plot.pareto(results, x="cost").lines] == [[0.8, 0.9]]


def test_many_variants_are_rows_of_differences_with_findings_first():
    results = results_of(full=[1] * 20, **{f"v{index}": [int(index != 17)] * 20 for index in range(20)})
    names = [label.get_text() for label in cn.plot.curve(results).get_yticklabels()]
    assert names == ["v17", "v0", "v1", "v2", "v3", "15 more, none shown to differ"]
    assert len(cn.plot.forest(results).get_yticklabels()) == 20
    assert cn.plot.forest(results, ax=pyplot.subplots(figsize=(3.4, 2.6))[1]).get_yticklabels()[0].get_text() == "v17"
