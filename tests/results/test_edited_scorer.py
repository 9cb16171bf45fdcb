import importlib
import sys
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.study.scorer_digest import scorer_digests

from helpers import DATA, Scripted, make_study, make_suite

# Each has EDIT where two versions differ. They are compiled with no source, as a notebook's cell may be.
SCORERS = {
    "function": "def mark(attempt): return float(attempt.answer == 'EDIT')",
    "lambda": "mark = lambda attempt: float(any(word in {'EDIT', 'x', 'y'} for word in [attempt.answer]))",
    "helper": "def right(): return 'EDIT'\ndef mark(attempt): return float(attempt.answer == right())",
    "table": "RIGHT = {'pear': ['EDIT']}\ndef mark(attempt): return float(attempt.answer in RIGHT['pear'])",
    "pattern": "import re\nRIGHT = re.compile('EDIT')\ndef mark(attempt): return float(bool(RIGHT.match(attempt.answer)))",
    "default": "def mark(attempt, right='EDIT'): return float(attempt.answer == right)",
    "closure": "mark = (lambda right: lambda attempt: float(attempt.answer == right))('EDIT')",
    "partial": "import functools\nmark = functools.partial(lambda right, attempt: float(attempt.answer == right), 'EDIT')",
    "partial's code": "import functools\nmark = functools.partial(lambda attempt, k: k * (attempt.answer == 'EDIT'), k=1.0)",
    "cached": "import functools\nright = functools.cache(lambda: 'EDIT')\nmark = lambda attempt: float(attempt.answer == right())",
    "object's code": "class Mark:\n def _right(self): return 'EDIT'\n def __call__(self, attempt): return float(attempt.answer == self._right())\nmark = Mark()",
    "object's field": "import dataclasses\n@dataclasses.dataclass\nclass Mark:\n right: str\n def __call__(self, attempt): return float(attempt.answer == self.right)\nmark = Mark('EDIT')",
    "method": "class Mark:\n def mark(self, attempt): return float(attempt.answer == 'EDIT')\nmark = Mark().mark",
    "built-in inside": "import corral_nb as cn\nclose = cn.scorers.number(tolerance=EDIT)\nmark = lambda attempt: close(attempt)",
    "with a log": "SEEN = []\ndef mark(attempt):\n SEEN.append(attempt.answer)\n return float(attempt.answer == 'EDIT')",
}  # fmt: skip


def cell(source, edit="42"):
    names = {"__name__": "__main__"}
    exec(source.replace("EDIT", edit), names)
    return names["mark"]


def run(level, scorer, tasks=2):
    model = cn.Model(Scripted(), label="m")
    return make_study(model, make_suite(tasks, scorer=scorer), levels=[level], path=f"{level}.db").run()


@pytest.mark.parametrize("kind", SCORERS)
def test_files_join_only_if_the_scorer_is_the_same(kind):
    run("minimal", cell(SCORERS[kind], "7"))
    run("brief", cell(SCORERS[kind]))
    run("detailed", cell(f"# Moved down.\n\n{SCORERS[kind]}"), tasks=3)
    with pytest.raises(ValueError, match=r"minimal.db and brief.db: they differ in .*scorer.*today's scorer"):
        cn.load_results(["minimal.db", "brief.db"])
    assert len(cn.load_results(["brief.db", "detailed.db"]).trials) == 5


def test_exports_are_refused_too_and_running_again_mends_it_with_no_new_plan():
    old, new = (cell("def mark(attempt): return float(len(attempt.answer) < EDIT)", edit) for edit in "89")
    run("minimal", old).to_csv("old.csv")
    run("brief", new)
    with pytest.raises(ValueError, match="the scorer's code"):
        cn.load_results(["old.csv", "brief.db"])
    assert len(run("minimal", new).plans()) == 1
    assert len(cn.load_results(["minimal.db", "brief.db"]).trials) == 4


def test_a_helper_in_another_module_is_part_of_the_scorer(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    digests = []
    for right in "112":
        Path("marking_help.py").write_text(f"def right(): return '{right}'")
        importlib.invalidate_caches()
        digests.append(scorer_digests(cell("import marking_help\nmark = lambda attempt: marking_help.right()")))
        del sys.modules["marking_help"]
    assert digests[0] == digests[1] != digests[2]


def test_comments_docstrings_and_the_place_of_an_import_are_no_edit():
    body = "    return 1 if math.isclose(float(attempt.answer), 1) else math.floor(0.5)"
    in_a_file = cell(f"import math\ndef mark(attempt):\n{body}")
    names = {"__name__": "__main__", "math": importlib.import_module("math")}
    exec(f'def mark(attempt):\n    """Mark it."""\n    # Roughly.\n{body}', names)
    assert scorer_digests(in_a_file) == scorer_digests(names["mark"]) != {}


def test_a_released_file_has_no_digests():
    assert cn.load_results(DATA / "study-v3.db").design.scorer_digests == {}
