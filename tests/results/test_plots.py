import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from results.frames import frame_of, results_by

import corral_nb as cn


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


@pytest.mark.parametrize("name", cn.plot.__all__)
def test_a_plot_takes_and_returns_axes_with_labels_apart_and_no_global_change(name, four_lines):
    before, plot = dict(matplotlib.rcParams), getattr(cn.plot, name)
    given = pyplot.subplots()[1]
    assert plot(four_lines, ax=given) is given
    ax = plot(four_lines)
    ax.figure.canvas.draw()
    for labels in (ax.get_yticklabels(), ax.texts):
        boxes = [label.get_window_extent() for label in labels]
        assert not any(box.overlaps(other) for index, box in enumerate(boxes) for other in boxes[:index])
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
