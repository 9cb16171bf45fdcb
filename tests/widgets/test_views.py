import html
import re
import threading

import pandas as pd
import pytest

import corral_nb as cn
from corral_nb.widgets.highlight import highlight

from helpers import Scripted, make_study, make_suite, wait_until, weigh


def tickers():
    return [thread for thread in threading.enumerate() if thread.name == "corral-nb-ticker"]


@pytest.mark.parametrize("format", ["json", "native"])
def test_the_highlight_marks_just_what_a_level_adds(format):
    preview = cn.preview(weigh, level="minimal", format=format)
    before, preview.level = preview.text, "BRIEF"
    marked = highlight(preview.text, before)
    assert html.unescape(re.sub("<[^>]+>", "", marked)) == preview.text
    added = [html.unescape(each) for each in re.findall("<mark[^>]*>(.*?)</mark>", marked)]
    assert [each for each in added if each != '"description"'] == [
        "Puts an item on the scale.",
        "What to weigh.",
        "The unit.",
    ]


def test_the_static_preview_shows_a_docstring_as_text_with_its_notes():
    tool = cn.Tool.from_schema({"name": "f", "description": "<script>alert(1)</script>"})
    static = cn.preview([tool], level="detailed")._repr_mimebundle_()["text/html"]
    assert "&lt;script&gt;" in static and "<script" not in static
    assert "the same as brief" in static and "flat-levels" in static


def test_clicks_build_a_variant_and_the_code_gives_the_same_study(llm):
    bench = cn.workbench(
        cn.Study("instruments", cn.Model("endpoint/mock", api_base=llm.url), levels="brief", timeout=9)
    )
    bench.preview.level, bench.preview.tool = "comprehensive", "spin"
    bench.preview._boxes["examples"].value = False
    bench.preview._editor.value = '[BRIEF] It\'s "new". [/BRIEF]'
    assert "new" in bench.preview._variant_pane.value
    bench.preview._add()
    bench.launcher._tasks.value, bench.launcher._repeats.value = 2, 1
    assert bench.study.levels[1] == bench.preview.variant and bench.preview.variant.drop == ("examples",)
    assert bench.launcher._estimate.value.startswith("4 trials")
    exec(bench.launcher.code, {"cn": cn})
    assert (len(llm.requests), bench.study.estimate().trials) == (4, 0)


def test_the_launcher_shows_stored_results_of_its_own_study_only():
    study = make_study(Scripted(), path="s.db")
    study.run()
    assert len(cn.launcher(study).results.trials) == 2
    other = cn.workbench(study.replace(suite=make_suite(3)))
    assert other.results.trials.empty and "<img" not in other._repr_mimebundle_()["text/html"]


def test_an_error_shows_in_the_launcher():
    launcher = cn.launcher(make_study(cn.Model("openai/gpt-4o", api_base="http://127.0.0.1:9")))
    launcher._run_button.click()
    assert "OPENAI_API_KEY" in launcher._error.value and launcher.run is None


def test_running_the_cell_again_leaves_no_second_run_or_thread(llm):
    def cell():
        model = cn.Model("endpoint/mock@latency=0.05", api_base=llm.url)
        return cn.launcher(make_study(model, make_suite(60), concurrency=1, path="s.db"))

    first = cell()
    first.start()
    wait_until(lambda: first.run.progress.done)
    second = cell()
    assert first.run.done and tickers() == []
    second.start()
    wait_until(lambda: not tickers())
    assert len(second.results.trials) == 60 and "Finished" in second._status.value


def test_the_explorer_opens_a_file_filters_and_sets_levels_side_by_side():
    def model(request):
        return "<b>42</b>" if "scale" in str(request) and "pear 0" in str(request) else "no"

    make_study(model, levels=["minimal", "brief"], path="s.db").run()
    explorer = cn.explorer("s.db")
    explorer._score.value = "0"
    assert len(explorer.trials) == 3
    explorer._filters["level"].value, explorer._beside.value, explorer._flipped.value = "minimal", "brief", True
    assert explorer.trials["task"].tolist() == ["t0"]
    assert ">no<" in explorer._transcripts.value and "&lt;b&gt;42" in explorer._transcripts.value


def test_the_explorer_sends_one_page_of_a_large_study():
    explorer = cn.explorer(cn.Results(pd.DataFrame({"task": range(100_000), "level": "brief", "score": 1})))
    explorer._page.value = 1000
    assert len(explorer._list.options) == 100 and explorer._list.options[-1][0].startswith("99999 ")
    explorer.show(make_study(Scripted()).run())
    assert explorer.key == explorer.trials["key"][0]
