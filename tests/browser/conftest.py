"""Real JupyterLab in Chromium. Set CORRAL_NB_SCREENSHOTS to a folder to keep pictures of each view.

All tests of this folder share one server, one browser and one notebook, since each takes long to start.
In its kernel, `suite` is the instruments suite, and `mock()` gives a model that answers by `notebook.llm.script`.
"""

import json

import pytest

import corral_nb as cn

from helpers import serving
from lab import CHROMIUM, new_notebook
from mock_llm import MockLLM

SUITE = cn.load_suite("instruments")
SETUP = """import corral_nb as cn
suite = cn.load_suite("instruments")
def mock(options="", label="mock", **more):
    return cn.Model("endpoint/mock" + options, label=label, api_base={url!r}, **more)
"""


def answer(body):
    """Right once the documentation gives a task's convention away."""
    target = next(task.target for task in SUITE.tasks if body["messages"][-1]["content"].endswith(task.prompt))
    clue = {"spin": "in minutes", "dose": "symbol", "heat": "symbol", "book": '"MO"', "photo": "B-7"}[target["name"]]
    wrong = {} if clue in body["messages"][0]["content"] else {next(iter(target["arguments"])): "iron"}
    return json.dumps({"name": target["name"], "arguments": target["arguments"] | wrong})


@pytest.fixture(scope="package")  # While Playwright is open, no other test could start an event loop.
def shared(tmp_path_factory):
    if not CHROMIUM:
        yield None
        return
    llm = MockLLM()
    with serving(llm.app()) as address, new_notebook(tmp_path_factory.mktemp("lab")) as notebook:
        llm.url = f"{address}/v1"
        notebook.llm, notebook.setup = llm, SETUP.format(url=llm.url)
        yield notebook


@pytest.fixture
def notebook(shared, unavailable):
    if not shared:
        unavailable("No Chromium. Install it: sudo apt-get install chromium")
    shared.llm.script = answer
    shared.llm.requests.clear()
    shared.run(shared.setup)
    yield shared
    assert shared.page.evaluate("window.hacked") is None
