"""Real JupyterLab in Chromium, started as users start it."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

from helpers import wait_until

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
PATIENCE_MS = 90_000
KEY_MS = 220  # A person's pace. It is slow enough for the view to be drawn again between two keys.
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_PANEL = "jupyterapp.shell.currentWidget"
HOSTILE = "</pre></textarea>\"'><img src=x onerror='window.hacked = 1'><script>window.hacked = 1</script>"
# Keeps the kernel at work until the file "busy" is deleted.
BUSY = """import os, time
open("busy", "w").close()
deadline = time.time() + 100
while os.path.exists("busy") and time.time() < deadline:
    time.sleep(0.05)"""


@contextlib.contextmanager
def jupyterlab(folder):
    """Give its address. Its settings are kept in the folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex(8)
    options = [
        "--no-browser", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}", "--log-level=ERROR",
        "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LanguageServerManager.autodetect=False",
    ]  # fmt: skip
    own = {
        name: str(folder / ".jupyter" / name)
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    }
    config = Path(own["JUPYTER_CONFIG_DIR"], "labconfig")
    config.mkdir(parents=True)
    (config / "page_config.json").write_text('{"buildCheck": false}')
    no_news = '{"@jupyterlab/apputils-extension:notification": {"fetchNews": "false"}}'
    (config / "default_setting_overrides.json").write_text(no_news)

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, "-m", "corral_nb", "lab", *options], cwd=folder, env={**os.environ, **own}
    ) as server:
        try:
            wait_until(is_up, 120)
            yield f"http://127.0.0.1:{port}/lab/workspaces/tests?token={token}"
        finally:
            started = psutil.Process(server.pid).children(recursive=True)
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(20)
            server.kill()  # JupyterLab sometimes hangs as it shuts down.
            for child in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()


@contextlib.contextmanager
def new_notebook(folder):
    expect.set_options(timeout=PATIENCE_MS)
    with jupyterlab(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        try:
            page = browser.new_page(viewport={"width": 1400, "height": 1300})
            page.set_default_timeout(PATIENCE_MS)
            page.goto(address)
            yield Notebook(page, folder)
        finally:
            browser.close()


class Notebook:
    """One that is newly made, and so trusted."""

    def __init__(self, page, folder):
        self.page, self.folder, self.errors = page, folder, []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("dialog", lambda dialog: dialog.accept())
        self._wait_for_lab()
        page.evaluate("jupyterapp.shell.collapseLeft()")
        self.command("notebook:create-new", {"kernelName": "python3"})
        self.wait_for_kernel()
        self.path = page.evaluate(f"{_PANEL}.context.path")

    def _wait_for_lab(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("async () => { await jupyterapp.restored }")

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{_PANEL}?.sessionContext?.session?.kernel?.status == 'idle'")

    def command(self, name, arguments=None):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments or {}]
        )

    def start(self, code, cell):
        """Run code in a cell, and do not wait for it."""
        self.page.evaluate(
            f"""([source, index]) => {{
                const {{ content }} = {_PANEL};
                while (content.widgets.length <= index) content.model.sharedModel.addCell({{ cell_type: "code", metadata: {{ trusted: true }} }});
                content.widgets[index].model.sharedModel.setSource(source);
                content.activeCellIndex = index;
                window.running = jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            [code, cell],
        )

    def run(self, code, cell=1):
        """Run code in a cell, and return what it printed."""
        self.start(code, cell)
        outputs = self.page.evaluate(
            f"async index => {{ await running; return {_PANEL}.content.widgets[index].model.outputs.toJSON() }}", cell
        )
        errors = ["\n".join(output["traceback"]) for output in outputs if output["output_type"] == "error"]
        assert not errors, errors[0]
        return "".join(output["text"] for output in outputs if output.get("name") == "stdout").strip()

    @contextlib.contextmanager
    def busy(self):
        """Meanwhile another cell is running."""
        flag = self.folder / "busy"
        self.start(BUSY, 1)
        wait_until(flag.exists)
        try:
            yield
        finally:
            flag.unlink()

    def show(self, code):
        """Run code in the first cell, and return the view that it shows."""
        self.run(code, cell=0)
        expect(self.view.locator(".cn-page:visible").first).to_be_visible()
        return self.view

    @property
    def view(self):
        return self.page.locator(".cn-view:visible, .cn-still:visible").first

    def restart(self):
        self.page.evaluate(f"async () => {{ await {_PANEL}.sessionContext.restartKernel() }}")
        self.wait_for_kernel()

    def save(self):
        """Return what the file then holds."""
        self.page.evaluate(f"{_PANEL}.context.save()")
        return (self.folder / self.path).read_text(encoding="utf-8")

    def reload(self):
        self.page.reload()
        self._wait_for_lab()
        self.command("docmanager:open", {"path": self.path})
        self.wait_for_kernel()

    def look(self, name):
        """Check that the view fits. With CORRAL_NB_SCREENSHOTS, keep pictures of it in both themes at two widths."""
        folder = os.environ.get("CORRAL_NB_SCREENSHOTS")
        for theme in ("Dark", "Light") if folder else (None,):
            if theme:
                self.command("apputils:change-theme", {"theme": f"JupyterLab {theme}"})
                self.page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached")
                expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
            for width in (900, 1400):
                self.page.set_viewport_size({"width": width, "height": 1300})
                self.page.wait_for_function(
                    f"{_PANEL}.node.getBoundingClientRect().right > innerWidth - 60 && {_PANEL}.node.getBoundingClientRect().right <= innerWidth"
                )
                assert self.view.evaluate("view => view.scrollWidth <= view.clientWidth + 1")
                if folder:
                    self.view.screenshot(path=Path(folder, f"{name}-{theme.lower()}-{width}.png"))


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def tab(view, name):
    view.get_by_role("tab", name=name).click()


def pressed(view, group):
    return view.get_by_role("group", name=group).get_by_role("button", pressed=True)


def pane(view):
    return view.get_by_role("region", name="Documentation")


def tab_to(page, control):
    """Reach a control with the Tab key alone."""
    expect(control).to_be_visible()
    for _ in range(60):
        if control.evaluate("control => control === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {control}.")
