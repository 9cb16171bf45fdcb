"""How quickly the views draw in Chromium. From tests/: python -m benchmarks.widgets"""

import statistics
import tempfile
import time
from pathlib import Path

import corral_nb as cn

from helpers import make_study, make_suite, wait_until
from lab import new_notebook

FIFTY_TOOLS = """import dataclasses, corral_nb as cn
five = cn.load_suite("instruments").tools
tools = [dataclasses.replace(five[index % 5], name=f"tool_{index}") for index in range(50)]
"""
BUSY = "import os\nopen('busy', 'w').close()\nwhile os.path.exists('busy'): sum(range(10**5))"
# Each step starts as a frame does, and ends once that frame has been laid out and painted.
STEPS = """async slider => {
    const times = [];
    for (const stop of [0, 1, 2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8]) {
        await new Promise(resolve => setTimeout(resolve, 200));
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        slider.value = stop;
        slider.dispatchEvent(new Event("input", { bubbles: true }));
        await new Promise(resolve => setTimeout(resolve));
        times.push(performance.now() - start);
    }
    return times;
}"""


def slider(notebook, format):
    view = notebook.show(f"{FIFTY_TOOLS}cn.preview(tools, format={format!r})")
    notebook.start(BUSY, 1)
    wait_until((notebook.folder / "busy").exists)
    times = view.get_by_role("slider").evaluate(STEPS)
    (notebook.folder / "busy").unlink()
    print(
        f"A slider step, 50 tools, {format}, kernel busy: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"
    )


def grid(notebook, what, source):
    times = []
    for _ in range(5):
        notebook.run("", 0)
        start = time.monotonic()
        notebook.start(f"explorer = cn.explorer({source}); explorer", 0)
        notebook.page.wait_for_function("document.querySelector('.cn-screen .cn-grid td')")
        times.append(time.monotonic() - start)
    sent = int(notebook.run("print(len(explorer.screen.html))"))
    print(
        f"The grid of 100,000 trials, from {what}: median {statistics.median(times):.2f} s, {sent / 1000:.0f} kB sent"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        levels = ["minimal", "brief", "detailed", "comprehensive", "full"]
        make_study(
            lambda request: "42",
            make_suite(5000),
            levels=levels,
            repeats=4,
            concurrency=64,
            path=Path(name, "large.db"),
        ).start().wait()
        assert len(cn.load_results(Path(name, "large.db")).trials) == 100_000
        with new_notebook(Path(name)) as notebook:
            for format in ("json", "native"):
                slider(notebook, format)
            notebook.run("results = cn.load_results('large.db')")
            grid(notebook, "results", "results")
            grid(notebook, "the study file", "'large.db'")
