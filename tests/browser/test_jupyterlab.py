"""The workbench and its views, in JupyterLab."""

import json
import re

from playwright.sync_api import expect

import corral_nb as cn

from helpers import wait_until
from lab import HOSTILE, button, pressed, tab, tab_to

SUITE = cn.load_suite("instruments")


def test_undo_takes_back_the_typing_and_never_the_cell_s_code(notebook):
    keys, code = notebook.page.keyboard, "cn.workbench(cn.Study(suite, mock(), path=None))"
    notebook.run("", cell=0)
    cell = notebook.page.locator(".jp-Notebook:visible .cm-content").first
    cell.click()
    keys.insert_text(code)
    keys.press("Control+Enter")
    view = notebook.view
    tab(view, "Launch")
    repeats = view.get_by_label("Repeats")
    repeats.press_sequentially("12")
    for _ in range(4):  # More often than there is typing to undo.
        keys.press("Control+z")
    expect(repeats).to_have_value("3")
    view.get_by_text("Formats").first.click()
    keys.press("Control+z")
    keys.press("Escape")
    expect(notebook.page.locator(".jp-Notebook:visible .jp-Cell").first).to_be_focused()
    expect(cell).to_have_text(code)


def test_a_study_is_made_run_and_explored_by_keyboard(notebook):
    view = notebook.show(
        "bench = cn.workbench(cn.Study(suite, mock(), levels=['minimal', 'detailed'], path=None)); bench"
    )
    page, keys = notebook.page, notebook.page.keyboard
    view.get_by_role("tab", name="Preview").focus()
    tab_to(page, view.get_by_role("slider"))
    keys.press("End")
    tab_to(page, button(view, "examples"))
    keys.press("Space")
    tab_to(page, button(view, "Add to study"))
    keys.press("Enter")
    expect(view.get_by_text("Added to the study").locator("visible=true")).to_be_visible()
    view.get_by_role("tab", name="Preview").press("ArrowRight")
    notebook.look("launch-empty")
    view.get_by_role("tab", name="Launch").focus()
    tab_to(page, view.get_by_label("Repeats"))
    keys.type("1")
    tab_to(page, button(view, "Run"))
    keys.press("Enter")
    expect(view.locator(".cn-status")).to_contain_text("Finished: 90 of 90")
    expect(button(view, "Check against today's code")).to_be_focused()
    expect(view.locator(".cn-headline")).to_have_text(notebook.run("print(bench.results.verdict().headline)"))
    notebook.look("launch-finished")
    for width in (900, 1400):  # The curve's text stays legible beside the table.
        page.set_viewport_size({"width": width, "height": 1300})
        label = view.locator(".cn-curve text:visible").first
        # A label has no box if the other drawing of the curve has just taken its place.
        wait_until(lambda label=label: (box := label.bounding_box()) and 11 <= box["height"] <= 20)

    view.get_by_role("tab", name="Launch").press("ArrowRight")
    tab_to(page, view.locator(".cn-grid"))
    for key in ["ArrowDown"] * 6 + ["End", "Home", "PageDown"]:
        keys.press(key)
    expect(view.locator(".cn-prompt")).to_contain_text("dose-5")
    expect(view.locator(".cn-expected")).to_contain_text("dose(element=")
    expect(view.locator(".cn-sides mark").first).to_have_text('"iron"')
    expect(view.locator(".cn-changes > pre")).to_contain_text("Its chemical symbol")
    notebook.look("explore-finished")
    tab_to(page, view.get_by_text("Whole transcripts"))
    keys.press("Enter")
    expect(view.locator(".cn-transcripts").get_by_text('"element": "iron"')).to_be_visible()


def test_the_launcher_keeps_the_order_and_its_code_runs_the_same_study(notebook):
    view = notebook.show("""
spins = suite.select(["spin-1", "spin-2", "spin-3"])
spins.version = "2"
keyed = mock(api_key="hush-" + "hush")
levels = [cn.Variant("brief", add="examples"), "comprehensive"]
launcher = cn.launcher(cn.Study(spins, keyed, levels=levels, formats=["xml", "json"], repeats=1, path="code.db"))
launcher""")
    expect(pressed(view, "Levels")).to_have_text(["brief +examples", "comprehensive"])
    expect(pressed(view, "Formats")).to_have_text(["xml", "json"])
    button(view, "Show code").click()
    code = view.get_by_role("region", name="Code").text_content()
    notebook.run(code)
    assert "hush" not in view.inner_html() and len(notebook.llm.requests) == 12
    same = "study.models[0] is keyed, study.suite.version, results.baseline(), launcher.study.estimate().trials"
    assert notebook.run(f"print({same})") == "True 2 brief +examples 0"


def test_a_model_that_hangs_or_is_rate_limited_is_named_and_a_failed_run_is_not_finished(notebook):
    view = notebook.show("""
from corral_nb.models import throttle
throttle.SLOW_REPLY_SECONDS = 1
models = [mock("@fault=429,retry_after=50", "limited"), mock("@fault=hang", "silent")]
cn.workbench(cn.Study(suite.sample(4), models, levels=["minimal", "brief"], repeats=1, path=None), tab="launch")""")
    button(view, "Run").click()
    expect(view.get_by_text("limited is waiting: rate limited")).to_be_visible()
    expect(view.get_by_text("silent is waiting: no reply for")).to_be_visible()
    notebook.look("launch-waiting")
    button(view, "Stop").click()
    expect(view.locator(".cn-estimate")).to_contain_text("Stopping")
    notebook.look("launch-stopping")
    button(view, "Abandon requests").click()
    expect(view.locator(".cn-status")).to_contain_text("Stopped: 0 of 16")

    view = notebook.show("""
def setup(task):
    raise cn.Outage("The centrifuge is offline.")
broken = cn.Suite("broken", tools=suite.tools, tasks=suite.tasks[:4], scorer=suite.scorer, setup=setup)
cn.workbench(cn.Study(broken, mock(), levels=["minimal", "brief"], repeats=1, path=None), tab="explore")""")
    notebook.look("explore-empty")
    tab(view, "Launch")
    button(view, "Run").click()
    expect(view.locator(".cn-status")).to_contain_text("Failed: 0 of 8 trials scored · 8 failed")
    expect(view.locator(".cn-launcher")).to_contain_text("The centrifuge is offline.")
    notebook.look("launch-failed")
    tab(view, "Explore")
    expect(view.locator(".cn-sides").first).to_contain_text("The centrifuge is offline.")
    expect(view.locator(".cn-count")).to_have_text("4 tasks.")
    notebook.look("explore-failed")


def test_a_model_is_added_corrected_priced_and_removed(notebook):
    view = notebook.show("cn.launcher(cn.Study(suite.sample(2), mock(), levels='brief', repeats=1, path=None))")
    button(view, "mock").click()
    button(view, "+ add a model").click()
    view.get_by_label("Name").fill("mine")
    view.get_by_label("Address").fill(notebook.llm.url + "/typo")
    view.get_by_label("Variable").fill("NO_SUCH_VARIABLE")
    button(view, "Add").click()
    expect(view.get_by_role("alert")).to_contain_text(["No environment variable", "Choose at least one model."])
    notebook.look("launch-model-form")
    view.get_by_label("Variable").fill("")
    button(view, "Add").click()
    expect(view.get_by_role("alert")).to_have_count(0)

    button(view, "Edit endpoint/mine").click()
    expect(view.get_by_label("Address")).to_have_value(notebook.llm.url + "/typo")
    view.get_by_label("Address").fill(notebook.llm.url)
    view.get_by_label("input tokens").fill("1000")
    view.get_by_label("output tokens").fill("0")
    view.get_by_label("output tokens").press("Enter")
    button(view, "Edit mock").click()
    button(view, "Remove").click()
    expect(button(view, "mock")).to_have_count(0)
    button(view, "Run").dblclick()
    expect(view.locator(".cn-status")).to_contain_text(re.compile(r"Finished: 2 of 2 trials scored · \$\d"))
    assert len(notebook.llm.requests) == 2


def test_flipped_tasks_count_once_and_a_pair_opens_on_repeats_that_differ(notebook):
    view = notebook.show("""import pandas as pd
rows = [
    dict(model=model, format=format, level=level, task=f"t{task}", repeat=repeat, score=int(level == "brief" and task < 11 and repeat == 2))
    for model in "ab" for format in ("json", "xml") for level in ("minimal", "brief") for task in range(500) for repeat in range(3)
]
cn.explorer(cn.Results(pd.DataFrame(rows)))""")
    expect(view.locator(".cn-count")).to_contain_text("11 of 500 tasks differ")
    expect(view.locator(".cn-sides b")).to_have_text(["✗", "✓"])
    view.locator(".cn-grid").evaluate("grid => grid.scrollTop = grid.scrollHeight")
    expect(view.get_by_role("rowheader", name="t499 b / xml")).to_be_in_viewport()
    assert view.get_by_role("row").count() < 60
    button(view, "only tasks that differ").click()
    view.get_by_label("Model").select_option("b")
    view.get_by_label("Format").select_option("xml")
    expect(view.get_by_role("rowheader")).to_have_text([f"t{task}" for task in range(11)])


def test_a_chosen_pair_holds_and_the_filters_follow_it(notebook):
    view = notebook.show("""import pandas as pd
def row(level, task, repeat):
    is_wrong = level == "minimal" or (level == "brief" and task % 10 == 0 and task < 170)
    status = {("full", 7, 1): "context_overflow", ("full", 9, 1): "context_overflow", ("detailed", 5, 1): "provider_error"}
    status = status.get((level, task, repeat), "ok")
    return dict(level=level, task=f"t{task}", repeat=repeat, status=status, score=int(not is_wrong and status == "ok"))
levels = ["minimal", "brief", "detailed", "full"]
cn.explorer(cn.Results(pd.DataFrame(row(level, task, repeat) for level in levels for task in range(300) for repeat in (0, 1))))""")
    left, right, rows = view.get_by_label("Left side"), view.get_by_label("Right side"), view.get_by_role("rowheader")
    expect(view.locator(".cn-count")).to_have_text("300 of 300 tasks differ between levels.")
    left.select_option("brief")
    right.select_option("detailed")
    button(view, "only tasks that differ").click()
    expect(view.locator(".cn-count")).to_contain_text("17 of 300 tasks differ between brief and detailed.")
    expect(rows).to_have_count(17)
    for key in ("ArrowDown", "ArrowLeft", "ArrowLeft", "ArrowDown"):
        view.locator(".cn-grid").press(key)
    expect(view.locator(".cn-prompt")).to_have_text("t20")
    assert (left.input_value(), right.input_value()) == ("brief", "detailed")
    notebook.look("explore-pair")

    view.get_by_role("button", name="brief against detailed").click()
    view.get_by_label("Outcome").select_option("context_overflow")
    expect(rows).to_have_text(["t7", "t9"])
    expect(view.locator(".cn-sides").first).to_contain_text("repeat 1 context_overflow")
    notebook.look("explore-overflow")
    view.get_by_label("Outcome").select_option(label="no score · 1 trial")
    expect(rows).to_have_text(["t5"])
    expect(view.locator(".cn-sides").first).to_contain_text("repeat 1 provider_error")


def test_after_an_early_stop_only_the_tasks_that_ran_are_counted(notebook):
    view = notebook.show("""
tasks = [cn.Task(f"t{index}", f"Say 42, for the {index}th time.", target="42") for index in range(200)]
many = cn.Suite("many", tools=suite.tools, tasks=tasks, scorer=cn.scorers.exact)
def reader(request):
    return "42" if "in minutes" in str(request) else "no"
cn.workbench(cn.Study(many, reader, levels=["minimal", "brief"], repeats=1, early_stop=0.1, path=None), tab="launch")""")
    button(view, "Run").click()
    expect(view.locator(".cn-status")).to_contain_text("Finished")
    tab(view, "Explore")
    counts = "20 of 20 tasks differ between levels. Stopping early saved 360 of 400 trials. 20 of the 200 tasks ran."
    expect(view.locator(".cn-count")).to_have_text(counts)
    expect(view.get_by_role("rowheader")).to_have_count(20)
    notebook.look("explore-stopped-early")


def test_text_stays_text_in_every_view(notebook):
    text = f"$5 to $10 {HOSTILE}"
    notebook.llm.script = lambda body: (
        json.dumps({"name": "f", "arguments": {text: text}}) if "More" in str(body) else text
    )
    view = notebook.show(f"""text = {text!r}
tool = cn.Tool.from_schema(dict(name="f", description=text + " [DETAILED] More " + text + " [/DETAILED]"))
odd = cn.Suite(text, tools=[tool], tasks=[cn.Task(text, text, target=text)], scorer=lambda attempt: (0, text), mode="first_reply")
levels = ["brief", cn.Variant("brief", add="detailed", name=text)]
bench = cn.workbench(cn.Study(odd, [mock(label=text), mock("2")], levels=levels, repeats=1, path=None)); bench""")
    button(view, "Edit docstring").click()
    expect(view.locator("textarea")).to_have_value(re.compile(re.escape(text)))
    tab(view, "Launch")
    button(view, "Show code").click()
    button(view, "Run").click()
    expect(view.locator(".cn-table")).to_contain_text(text)
    tab(view, "Explore")
    expect(view.locator(".cn-sides pre").first).to_have_text(text)
    notebook.run("from IPython.display import HTML; display(HTML(bench.static_html()), HTML('$x$'))")
    expect(notebook.page.locator("mjx-container")).to_have_count(1)  # So maths has been typeset, and only that.
    expect(notebook.page.locator(".cn-view img, .cn-view script")).to_have_count(0)


def test_a_stopped_run_is_interim_and_goes_on_after_a_restart_with_its_choices_and_its_cap(notebook):
    cell = """import os; os.environ["LAB_KEY"] = "hush-" + "hush"
cn.workbench(cn.Study(suite, mock(), levels='minimal', repeats=1, concurrency={}, path='on.db'))"""
    view = notebook.show(cell.format(2))
    button(view, "examples").click()
    button(view, "Add to study").click()
    tab(view, "Launch")
    for name in ("detailed", "comprehensive", "mock", "stop when decided", "+ add a model"):
        button(view, name).click()
    form = view.get_by_role("form", name="New model")
    for label, text in {"Name": "mock@latency=0.6", "Address": notebook.llm.url, "Variable": "LAB_KEY"}.items():
        form.get_by_label(label).fill(text)
    form.get_by_label("input tokens").fill("100")
    form.get_by_label("output tokens").fill("0")
    button(view, "Add").click()
    view.get_by_label("Cost cap").fill("50")
    button(view, "Run").click()
    expect(view.locator(".cn-headline")).to_contain_text("interim")
    expect(view.get_by_role("img", name="Score against level")).to_be_visible()
    notebook.look("launch-running")
    tab(view, "Explore")
    filled = view.locator(".cn-grid td:not(.cn-pending)")
    expect(filled.nth(filled.count())).to_be_attached()
    tab(view, "Launch")
    button(view, "Stop").click()
    expect(view.locator(".cn-status")).to_contain_text("Stopped")
    expect(view.locator(".cn-verdict")).not_to_contain_text("better")
    kept = cn.load_results(notebook.folder / "on.db").trials
    assert len(kept) == len(notebook.llm.requests) < 120  # So those that were under way are kept.

    notebook.restart()
    view = notebook.show(notebook.setup + cell.format(30))
    tab(view, "Launch")
    expect(view.locator(".cn-offer")).to_contain_text(f"stopped at {len(kept)} of 120 trials")
    expect(view.locator(".cn-offer")).to_contain_text(f"a cap of $50.00. It has spent ${kept['cost'].sum():.2f}.")
    expect(view.locator(".cn-table")).to_contain_text("minimal +examples")
    notebook.look("launch-offer")
    button(view, "Go on").click()
    expect(view.locator(".cn-status")).to_contain_text("Finished: 120 of 120")
    total = cn.load_results(notebook.folder / "on.db").trials["cost"].sum()
    expect(view.locator(".cn-status")).to_contain_text(f"${total:.2f} spent of a cap of $50.00")
    expect(pressed(view, "Levels")).to_have_text(["minimal", "detailed", "comprehensive", "minimal +examples"])
    expect(pressed(view, "Size")).to_contain_text("stop when decided")
    button(view, "Show code").click()
    expect(view.get_by_role("region", name="Code")).to_contain_text("api_key=os.environ['LAB_KEY']")
    assert len(notebook.llm.requests) == 120 and "hush-hush" not in notebook.save()


def test_the_still_copy_follows_the_view_and_outlasts_restarts(notebook):
    page = notebook.page
    still = page.locator(".cn-still").first
    view = notebook.show("cn.workbench(cn.Study(suite, mock(), path=None))")
    view.get_by_label("Tool", exact=True).select_option("book")
    view.get_by_role("slider").fill("6")
    expect(still).to_contain_text("Give one day in each call.")
    expect(still).to_be_hidden()

    notebook.save()
    notebook.reload()  # The kernel lives on.
    button(notebook.view, "contextual").click()
    expect(still).to_contain_text("syntactical -contextual")
    notebook.restart()
    button(notebook.view, "xml").click()
    expect(notebook.view.get_by_text("run the cells above, then this one").first).to_be_visible()

    for _ in range(2):
        assert "syntactical -contextual" in notebook.save()
        notebook.reload()
        expect(still.locator("del")).to_be_visible()
        expect(page.get_by_text("model not found")).to_have_count(1)
        expect(page.get_by_text("model not found")).to_be_hidden()
    notebook.look("still")
    still.evaluate(
        "still => { still.style.width = '410px'; still.querySelectorAll('details').forEach(fold => fold.open = true) }"
    )
    assert still.evaluate("still => still.scrollWidth <= still.clientWidth")  # As at 900 px beside the file browser.
