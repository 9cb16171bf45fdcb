"""Real JupyterLab in Chromium. Set CORRAL_NB_SCREENSHOTS to a folder to keep pictures of each view in both themes."""

import contextlib
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import corral_nb as cn

from helpers import wait_until

CELLS = [
    """import corral_nb as cn
model = cn.Model("endpoint/mock@latency=0.4", label="mock", api_base={url!r})
bench = cn.workbench(cn.Study("instruments", model, levels=["minimal", "detailed"], repeats=1, concurrency=1))
bench""",
    """import os, time
open("busy", "w").close()
while os.path.exists("busy"):
    time.sleep(0.05)""",
    "print('meanwhile', 6 * 7, bench.preview.level)",
]
SCRIPT = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
expect.set_options(timeout=90_000)


@contextlib.contextmanager
def jupyterlab(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex(8)
    options = [
        "--no-browser", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    own = {
        name: str(folder / ".jupyter" / name)
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR")
    }

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, "-m", "corral_nb", "lab", *options], cwd=folder, env={**os.environ, **own}
    ) as server:
        try:
            wait_until(is_up, 120)
            yield lambda notebook: f"http://127.0.0.1:{port}/lab/tree/{notebook}?token={token}"
        finally:
            server.terminate()


@pytest.fixture
def page(llm, tmp_path, unavailable):
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        unavailable("No Chromium. Install it: sudo apt-get install chromium")
    cells = [nbformat.v4.new_code_cell(cell.format(url=llm.url)) for cell in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "test.ipynb")
    with jupyterlab(tmp_path) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 900, "height": 1500})
        page.set_default_timeout(90_000)
        page.goto(address("test.ipynb"))
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        yield page
        browser.close()


def run_cell(page, index):
    page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")


def look(page, name):
    view = page.locator(".cn-view").first
    assert view.evaluate("view => view.scrollWidth <= view.clientWidth + 2")
    for theme in ("Dark", "Light") if os.environ.get("CORRAL_NB_SCREENSHOTS") else ():
        page.evaluate(f"jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {theme}'}})")
        page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.wait_for_timeout(1000)
        view.screenshot(path=Path(os.environ["CORRAL_NB_SCREENSHOTS"], f"{name}-{theme.lower()}.png"))


def test_preview_launch_watch_and_inspect(page, llm):
    suite = cn.load_suite("instruments")
    targets = {task.prompt: task.target for task in suite.tasks}
    llm.script = lambda body: f"{SCRIPT} {targets[body['messages'][1]['content']]}" if "symbol" in str(body) else SCRIPT
    run_cell(page, 0)

    # The slider shows the very text, also while the kernel is busy, by mouse and by keyboard.
    text, handle = page.locator(".cn-levels pre:visible"), page.locator(".noUi-handle")
    expect(text).to_contain_text("Spins one tube.")
    run_cell(page, 1)
    wait_until(Path("busy").exists)
    handle.hover()
    track = page.locator(".noUi-base").bounding_box()
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * 7 / 8, track["y"], steps=5)
    page.mouse.up()
    expect(text).to_contain_text("No video.")
    assert text.text_content() == cn.preview(suite, level="comprehensive").text
    handle.press("ArrowLeft")
    expect(text).not_to_contain_text("No video.")
    expect(text.locator("mark").first).to_have_text("Give whole numbers.")
    Path("busy").unlink()
    page.get_by_label("Tool", exact=True).select_option("book")
    expect(text).not_to_contain_text("centrifuge")
    page.get_by_text("Make a variant").click()
    page.get_by_role("checkbox", name="procedural").uncheck()
    expect(page.get_by_text("cn.Variant('syntactical', drop=['procedural'], only=['book'])")).to_be_visible()
    look(page, "preview")

    # A run fills in the curve, leaves other cells usable, stops and goes on.
    page.get_by_role("button", name="Launch", exact=True).press("Enter")
    status, curve = page.locator(".cn-status"), page.get_by_alt_text("Score against verbosity level")
    page.get_by_role("button", name="Show code").click()
    page.locator(".cn-view").get_by_role("button", name="Run", exact=True).click()
    expect(status).to_contain_text(re.compile(r"left: \d+ of 60"))
    expect(curve).not_to_have_attribute("src", curve.get_attribute("src"))
    run_cell(page, 2)
    expect(page.get_by_text("meanwhile 42 syntactical")).to_be_visible()
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(status).to_contain_text("Stopped")
    kept = len(cn.load_results("study.db").trials)
    assert 0 < kept < 60
    page.locator(".cn-view").get_by_role("button", name="Run", exact=True).click()
    expect(status).to_contain_text(f"Finished: {60 - kept} of {60 - kept}")
    assert len(llm.requests) <= 61
    look(page, "launcher")

    # A model's reply is text.
    page.get_by_role("button", name="Explore", exact=True).click()
    expect(page.locator(".cn-transcripts")).to_contain_text(SCRIPT)
    page.get_by_label("Beside", exact=True).select_option("detailed")
    expect(page.locator(".cn-transcripts")).to_contain_text("Repairs: python_literal")
    assert page.evaluate("window.hacked") is None
    look(page, "explorer")
