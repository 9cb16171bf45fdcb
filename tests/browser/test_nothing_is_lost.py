"""What is typed and clicked arrives, and stays: at a person's pace, while the kernel is busy, and over a restart."""

import json

from playwright.sync_api import expect

from helpers import wait_until
from lab import KEY_MS, button, pane, pressed, tab


def test_typing_goes_on_while_the_page_changes_around_the_editor(notebook):
    view = notebook.show('''
def ship(parcel: str):
    """Ship a parcel."""
preview = cn.preview(ship, level="detailed"); preview''')
    keys, editor = notebook.page.keyboard, view.locator("textarea")
    button(view, "Edit docstring").click()
    expect(editor).to_be_focused()
    expect(view.locator(".cn-flat")).to_be_visible()
    keys.press("Control+a")
    keys.type("Go.\n\n[DETAILED] By", delay=KEY_MS)
    expect(view.locator(".cn-flat")).to_have_count(0)
    expect(editor).to_be_focused()
    with notebook.busy():
        editor.press_sequentially(" rail", delay=KEY_MS)
    typed = "Go.\n\n[DETAILED] By rail"
    expect(pane(view).locator("ins").last).to_contain_text("By rail")
    expect(editor).to_have_value(typed)
    editor.press("Control+z")
    expect(editor).not_to_have_value(typed)
    editor.press("Control+Shift+z")
    button(view, "Undo all").click()
    expect(editor).to_have_value("Ship a parcel.")
    button(view, "Bring back").click()
    expect(editor).to_have_value(typed)
    assert notebook.run("print('By rail' in preview.text)") == "True"


def test_an_action_takes_the_level_on_the_screen_while_the_kernel_is_busy(notebook):
    view = notebook.show("bench = cn.workbench(cn.Study(suite, mock(), levels='brief', path=None)); bench")
    button(view, "args").click()
    expect(button(view, "Add to study")).to_be_visible()
    with notebook.busy():
        for _ in range(6):
            view.get_by_role("slider").press("ArrowRight")
        button(view, "examples").click()  # It is on at comprehensive, and at no level before.
        button(view, "Add to study").click()
    tab(view, "Launch")
    expect(pressed(view, "Levels")).to_have_text(["brief", "comprehensive -args -examples"])


def test_variants_a_price_and_a_cap_outlast_a_restart_before_any_run(notebook):
    cell = "bench = cn.workbench(cn.Study(suite, mock(), levels='detailed', repeats=1, path='kept.db')); bench"
    view, keys = notebook.show(cell), notebook.page.keyboard
    button(view, "args").click()
    button(view, "Add to study").click()
    button(view, "Edit docstring").click()
    expect(view.locator("textarea")).to_be_focused()
    keys.type("Go. ", delay=KEY_MS)
    with notebook.busy():
        view.get_by_label("Name", exact=True).press_sequentially("mine", delay=KEY_MS)
        button(view, "Add to study").click()
        tab(view, "Launch")
        view.get_by_label("Cost cap").press_sequentially("0.5", delay=KEY_MS)
        button(view, "Edit mock").click()
    view.get_by_label("input tokens").fill("100")
    view.get_by_label("output tokens").fill("0")
    button(view, "Save").click()
    expect(view.locator(".cn-estimate")).to_contain_text("$")
    chosen = "print(bench.study.levels, bench.study.max_cost, bench.study.models)"
    before = notebook.run(chosen)
    assert "Go. " in before and "0.5" in before

    notebook.restart()
    view = notebook.show(notebook.setup + cell)
    tab(view, "Launch")
    expect(view.get_by_label("Cost cap")).to_have_value("0.5")
    notebook.look("launch-saved-choices")
    button(view, "Restore them").click()
    expect(pressed(view, "Levels")).to_have_text(["detailed", "detailed -args", "mine"])
    assert notebook.run(chosen) == before


def test_a_change_that_another_cell_s_run_finds_marks_the_view_and_its_saved_copy(notebook):
    price = notebook.folder / "price.txt"
    price.write_text("42")
    notebook.llm.script = lambda body: "42" if body["messages"][2:] else json.dumps({"name": "ask", "arguments": {}})
    view = notebook.show('''
def ask():
    """Ask the price. [BRIEF] In cents. [/BRIEF]"""
    return open("price.txt").read()
shop = cn.Suite("shop", tools=[ask], tasks=[cn.Task("t", "How much?", target="42")], scorer=cn.scorers.exact)
study = cn.Study(shop, mock(), levels="brief", repeats=1, path="shop.db")
study.run(), study.replace(levels="minimal").run()
cn.workbench(study, tab="launch")''')
    stamp = view.locator(".cn-launcher .cn-stamp")
    expect(stamp).to_contain_text("Not checked against today's code")
    price.write_text("7")
    notebook.run("study.replace(levels='minimal').run()")
    expect(stamp).to_contain_text("may no longer hold")
    notebook.look("launch-outdated")
    wait_until(lambda: "may no longer hold" in notebook.save())
    outputs = json.loads(notebook.save())["cells"][1]["outputs"]
    assert "100%" in str(outputs) and "widget-view" not in str(outputs)
    button(view, "Check against today's code").click()
    expect(stamp).to_contain_text("with the code as it was then")
