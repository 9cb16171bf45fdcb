import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from results.frames import frame_of, results_of

import corral_nb as cn

from helpers import ROOT, Scripted, make_study, make_suite

AWKWARD = "[a]_b % $5 & #1 {x} \\input ~^ <|> *--"


def answering(needs):
    return lambda request: "42" if needs in request["messages"][0]["content"] else "<script>7</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_docs_do_a_paper_in_eight_lines():
    models = [cn.Model(answering(needs), label=name) for name, needs in {"a": "grams", "b": "plum", "c": ""}.items()]
    for name in ("lab", "clinic", "field"):
        suite = make_suite(8, version="3")
        suite.name = name
        cn.Study(suite, models, levels=["minimal", "detailed", "full"], repeats=1, seed=5, path=f"{name}.db").run()
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) <= 8
    exec(code, names := {})
    pyplot.close("all")

    assert names["overall"][["difference", "tasks"]].to_numpy().ravel() == pytest.approx([1 / 3, 24, 2 / 3, 24])
    assert len(names["by_suite"]) == 6 and names["gaps"]["difference"].tolist() == [-1, -1, 0, 0, -1, -1]
    methods = names["results"].methods()
    for fact in ("24 tasks", "clinic (8 tasks, version 3", "c (temperature 0.7)", "216 trials", "seeded with 5", "corral_nb", "difference of differences", "Holm"):  # fmt: skip
        assert fact in methods
    page = Page("report.html")
    assert "script" not in page.tags and len(page.links) == 6 and all(each.startswith("data:") for each in page.links)
    for part in (names["results"].verdict().headline, methods, "The scale reads whole grams.", "Weigh pear 7.", "<script>7</script>"):  # fmt: skip
        assert part in page.text


def test_the_methods_count_exclusions_and_claim_nothing_that_a_frame_lacks():
    frame = frame_of(minimal=[0, 0, [1, 1]], full=[1, 1, 1]).assign(status=["provider_error", "refusal", *["ok"] * 5])
    methods = cn.Results(frame).methods()
    assert "excluded 1 trial without a score: 1 for a fault of the model's provider" in methods
    assert "1 that met the provider's safety refusal" in methods and "1 to 2 times" in methods
    assert not re.search("unknown|seed|None|nan|tokens", methods)


def test_the_markdown_table_has_the_figures_of_compare():
    table = results_of(**{"minimal": [1] * 3 + [0] * 17, "a|<b>": [1] * 14 + [0] * 6}).table("markdown")
    assert table.splitlines()[:4] == [
        "| Level | Score (95% CI) | Difference (95% CI) | Adjusted p | Tasks |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| minimal | 0.15 (0.05 to 0.38) |  |  | 20 |",
        r"| a\|\<b\> | 0.70 (0.47 to 0.86) | +0.55 (+0.27 to +0.78) | \<0.001 | 20 |",
    ]
    with pytest.raises(ValueError, match="latex, markdown"):
        results_of(brief=[1]).table("html")


def test_the_latex_table_keeps_text_as_text():
    table = results_of(**{AWKWARD: [1] * 9, "minimal": [0] * 9}).table("latex")
    assert r"{[}a{]}\_b \% \$5 \& \#1 \{x\} \textbackslash{}input" in table and "$-$1.00" in table
    if shutil.which("pdflatex"):
        Path("t.tex").write_text(rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{table}\end{{document}}")  # fmt: skip
        subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "t.tex"], check=True, capture_output=True)


def test_a_report_of_100_000_trials_with_long_transcripts_stays_small(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([["minimal", "full"], range(50_000)], names=["level", "task"]).to_frame()
    results = cn.Results(frame.assign(score=rng.integers(2, size=len(frame))))
    monkeypatch.setattr(results, "transcript", lambda key, suite: [{"role": "tool", "content": "<简" * 5000}] * 100)
    assert results.report("r.html").stat().st_size < 5_000_000
    assert "more characters" in (text := Page("r.html").text) and "Left out to keep this file small" in text


def test_a_report_of_one_condition_and_one_that_would_replace_a_study():
    results = make_study(Scripted(), path="s.db").run()
    assert "brief scores 1.00" in Page(results.report("r.html")).text
    with pytest.raises(ValueError, match=r"ends in \.html"):
        results.report("s.db")
