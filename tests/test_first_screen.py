"""What a new user sees: `corral-nb lab` from a wheel, in an empty folder, with no notebook trusted and no model.

Set CORRAL_NB_SCREENSHOTS to a folder to keep pictures.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import ROOT
from lab import CHROMIUM, PATIENCE_MS, jupyterlab

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PANEL = "jupyterapp.shell.currentWidget"


@pytest.fixture
def first_page(tmp_path, monkeypatch, unavailable):
    if not CHROMIUM:
        unavailable("No Chromium. Install it: sudo apt-get install chromium")
    site, folder = tmp_path / "site", tmp_path / "empty"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True)
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("MPLBACKEND")
    expect.set_options(timeout=PATIENCE_MS)
    with jupyterlab(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        try:
            page = browser.new_page(viewport={"width": 1400, "height": 1300})
            page.set_default_timeout(PATIENCE_MS)
            page.goto(address.replace("/lab/workspaces/tests", "/"))  # The address that the command opens.
            yield page
        finally:
            browser.close()


def keep_pictures(page, name):
    if not (folder := os.environ.get("CORRAL_NB_SCREENSHOTS")):
        return
    for theme in ("Dark", "Light"):
        page.evaluate(f"jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {theme}'}})")
        page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        for width in (900, 1400):
            page.set_viewport_size({"width": width, "height": 1300})
            page.wait_for_timeout(2000)
            page.screenshot(path=Path(folder, f"{name}-{theme.lower()}-{width}.png"))


def run_cell(page, index):
    """As the notebook says to. Gives the cell's output."""
    page.evaluate(f"{PANEL}.content.scrollToItem({index})")
    cell = page.locator(f".jp-CodeCell[data-windowed-list-index='{index}']")
    cell.locator(".cm-content").click()
    page.keyboard.press("Shift+Enter")
    return cell.locator(".jp-Cell-outputArea")


def test_the_quickstart_reads_well_untrusted_and_replays_with_no_download(first_page, tmp_path):
    page = first_page
    saved = page.locator(".jp-CodeCell .jp-Cell-outputArea").first
    expect(page.locator("strong", has_text="press Shift+Enter")).to_be_in_viewport()
    expect(saved).to_contain_text("Documentation helps")
    expect(saved.get_by_role("row", name="comprehensive").first).to_be_visible()
    assert saved.locator("img").first.evaluate("picture => picture.naturalWidth") > 300
    assert page.evaluate(f"{PANEL}.content.widgets[1].model.trusted") is False
    keep_pictures(page, "first-screen")

    page.wait_for_function(f"{PANEL}.sessionContext.session?.kernel?.status == 'idle'")
    live = run_cell(page, 1)
    expect(live.get_by_role("tab", name="Explore")).to_be_visible()
    expect(live).to_contain_text("Documentation helps")
    page.evaluate(f"{PANEL}.content.scrollToItem(0)")
    keep_pictures(page, "first-screen-live")

    page.evaluate(f"""{PANEL}.content.widgets[3].model.sharedModel.setSource(
        "run = study.start(); print(len(run.wait().trials), 'trials and', run.progress.requests, 'requests:', cn.__file__)"
    )""")
    expect(run_cell(page, 3)).to_contain_text(f"100 trials and 0 requests: {tmp_path / 'site'}")
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


def test_the_recorded_study_is_the_quickstarts_own():
    shutil.copy(ROOT / "notebooks/quickstart_recorded.db", ".")
    names = {}
    exec(nbformat.read(NOTEBOOKS[0], 4).cells[1].source.rpartition("cn.workbench")[0], names)
    assert names["study"].results.trials["score"].count() == 100


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_needs_nothing_that_is_stripped_when_it_is_not_trusted(path):
    """pandas' tables read well without their style sheet, and a still copy's only hides it beside a live view."""
    cells = nbformat.read(path, 4).cells
    for output in [output for cell in cells for output in cell.get("outputs", [])]:
        assert output.output_type != "error"
        assert not [kind for kind in output.get("data", {}) if "svg" in kind or "widget" in kind]
        assert not re.search(
            r"<svg|<script|<style(?! scoped|[^<]*cn-still)", output.get("data", {}).get("text/html", "")
        )
