"""The heat map and its slider, in JupyterLab."""

import json
import re
import threading

from playwright.sync_api import expect

from ablating_suites import RULE, reader
from helpers import ROOT, wait_until
from lab import BUSY, HOSTILE, button, pressed, tab, tab_to

DOORS = f"""import sys; sys.path.append({str(ROOT / "tests")!r})
from ablating_suites import make_study, make_suite, make_tool, reader
tools = [make_tool("gate", 5, extra=[{HOSTILE + "."!r}, "Never ask twice."]), make_tool("lock")]
"""
UNTAGGED = (
    DOORS + "bench = cn.workbench(make_study(make_suite(tools, {tasks}), {model}, repeats=1, path={path!r})); bench"
)
# What lock takes is in a file, so that its rule can turn from helpful to harmful.
CHANGING = (
    DOORS
    + """import dataclasses, pathlib
def check(code):
    return "open" if code == pathlib.Path("code.txt").read_text() else "shut"
suite = make_suite([dataclasses.replace(tools[1], function=check)], 4, mode="agent")
study = make_study(suite, mock(), path="changing.db", concurrency=1)
cn.workbench(study)"""
)


def open_untagged(notebook, tasks=3, model="mock(price=(1, 1))", path=None):
    notebook.llm.script = reader
    return notebook.show(UNTAGGED.format(tasks=tasks, model=model, path=path))


def run(view):
    """Press Run, and wait for a new map."""
    panel = view.locator(".cn-ablation")
    earlier = view.locator("cn-ladder").element_handles()
    button(panel, "Run").or_(button(panel, "Go on")).click()
    for element in earlier:
        element.wait_for_element_state("hidden")
    expect(view.locator("cn-ladder")).to_be_visible()


def struck(view):
    return view.locator("[role=option][aria-checked=false] .cn-heat-words")


def readout(view):
    return view.get_by_role("region", name="The text on the screen")


def standing(view):
    return readout(view).locator(".cn-standing:visible")


def drag_to(view, share):
    """From the thumb, to this share of the track."""
    thumb, track = (view.locator(part).bounding_box() for part in (".cn-thumb", ".cn-track"))
    mouse, y = view.page.mouse, track["y"] + 2
    mouse.move(thumb["x"] + 10, y)
    mouse.down()
    mouse.move(track["x"] + share * track["width"], y, steps=12)
    mouse.up()


def download(view, name):
    with view.page.expect_download() as started:
        button(view, f"Download {name}").click()
    assert started.value.suggested_filename == name
    return started.value.path().read_text(encoding="utf-8")


def test_from_untagged_tools_to_the_slider_to_a_downloaded_diff(notebook):
    view = open_untagged(notebook, 25, path="short.db")
    panel = view.locator(".cn-ablation")
    panel.get_by_label("Margin").select_option("0.2")
    expect(panel).to_contain_text(re.compile(r"At most \d+ trials to run: .*\$0\.\d+"))
    assert not notebook.llm.requests

    may_answer = threading.Event()
    notebook.llm.script = lambda body: (len(notebook.llm.requests) < 20 or may_answer.wait(60)) and reader(body)
    button(panel, "Run").click()
    expect(panel).to_contain_text(re.compile(r"Running: \d+ of at most"))
    button(panel, "Stop").click()
    expect(button(panel, "Abandon requests")).to_be_visible()
    may_answer.set()
    expect(button(panel, "Go on")).to_be_visible()
    run(view)
    expect(view.locator(".cn-heat-verdict")).to_contain_text("Adopt:")
    expect(standing(view)).to_contain_text("This is the tested text")
    expect(struck(view)).to_have_count(4)
    notebook.look("slider")

    tokens, marker = readout(view).locator("[data-shows=tokens]"), view.locator(".cn-marker:visible")
    at_tested, place = int(tokens.inner_text()), marker.bounding_box()
    drag_to(view, 0)
    expect(struck(view)).to_have_count(6)
    expect(standing(view)).to_contain_text("Not the tested text")
    assert int(tokens.inner_text()) < at_tested
    assert marker.bounding_box()["x"] < place["x"] and marker.bounding_box()["y"] > place["y"]
    button(view, "Show the tested text").click()
    button(view, "Diff").click()
    diff = download(view, "shorter.diff")
    assert diff.startswith("# This is the tested text.")
    assert f"\n+{RULE.format(name='gate')} Never ask twice.\n" in diff and HOSTILE in diff

    sent = len(notebook.llm.requests)
    notebook.restart()
    notebook.run(notebook.setup)
    view = open_untagged(notebook, 25, path="short.db")
    expect(standing(view)).to_contain_text("It lost under 0.2")
    expect(view.locator("cn-ladder")).to_contain_text("Not checked against today's code")
    assert len(notebook.llm.requests) == sent


def test_the_slider_does_not_wait_for_a_busy_kernel_and_an_action_takes_what_was_on_the_screen(notebook):
    view = open_untagged(notebook)
    run(view)
    button(view, "JSON").click()
    expect(view).to_contain_text("Nothing is struck out yet.")
    notebook.start(BUSY, cell=1)
    wait_until((notebook.folder / "busy").exists)
    try:
        drag_to(view, 0)
        expect(struck(view)).to_have_count(6)
        view.get_by_role("option").get_by_text(RULE.format(name="lock")).click()
        expect(struck(view)).to_have_count(5)
        expect(readout(view)).to_contain_text("≈")
        expect(standing(view)).to_contain_text("changed by hand")
        expect(view.locator(".cn-taken")).to_have_attribute("inert", "")
        view.get_by_label("Name of the variant").press_sequentially("mine\n", delay=100)
        drag_to(view, 1)
        expect(struck(view)).to_have_count(0)
        drag_to(view, 0)
    finally:
        (notebook.folder / "busy").unlink()
    expect(view).to_contain_text("mine was added")
    expect(readout(view)).not_to_contain_text("≈")
    shortest = ["Ask gate.\n\nNever ask twice.", f"Ask lock.\n\n{RULE.format(name='lock')}"]
    assert [tool["description"] for tool in json.loads(download(view, "tools.json"))["tools"]] == shortest
    assert notebook.run("print([t.schema(bench.study.levels[-1])['description'] for t in tools])") == str(shortest)
    tab(view, "Launch")
    expect(pressed(view, "Levels").filter(has_text="mine")).to_be_visible()


def test_the_readme_s_map_works_by_keyboard_with_50_tools_and_its_cell_can_run_again(notebook):
    code = "study = make_study(make_suite([make_tool(f'door{n}') for n in range(50)], 2, used=['door7', 'door49']))\n"
    notebook.run(DOORS + code)
    view, page = notebook.show("view = cn.preview(cn.ablate(study, draws=20)); view"), notebook.page
    expect(button(view, "Add to study")).to_have_count(0)  # It cannot know which of the cell's studies is meant.
    view.get_by_role("slider").focus()
    page.keyboard.press("ArrowLeft")
    expect(struck(view)).not_to_have_count(0)
    page.keyboard.press("End")
    tab_to(page, view.get_by_role("listbox"))
    page.keyboard.press("End")
    page.keyboard.press("Space")
    expect(struck(view)).to_have_text("Shelf 1 of door48 is grey.")
    expect(struck(view)).to_be_in_viewport()
    expect(view.get_by_role("region", name="This sentence")).to_contain_text("no task tested it")
    view.get_by_label("Go to a tool").select_option(label="door49")
    expect(view.locator("figure pre")).to_have_text(['door49(code="AB")', 'door49(code="ab")'])
    button(view, "Python").press("Enter")
    expect(view.locator("[data-taken]")).to_contain_text("door48")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    button(view, "Copy").press("Enter")
    expect(button(view, "Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    same = "print(all(tool.schema(shorter) == tool.schema(view.variant) for tool in study.suite.tools))"
    assert notebook.run(copied + same) == "True"
    notebook.show("cn.preview(cn.ablate(study, draws=20))")


def test_strikes_survive_run_and_20_draws_are_found_again_and_the_still_copy_fits(notebook):
    view = open_untagged(notebook, path="draws.db")
    run(view)
    view.get_by_role("option").get_by_text("Shelf 0 of lock").click()
    view.get_by_text("Change or run again").click()
    view.get_by_label("Trials of each task").select_option("20")
    expect(view).to_contain_text("60 trials to run")
    run(view)
    expect(struck(view)).to_have_text("Shelf 0 of lock is grey.")

    view = open_untagged(notebook, path="draws.db")
    expect(view.locator("cn-ladder")).to_contain_text("From 20 draws")
    button(view, "Run the curve").click()
    expect(view.get_by_role("img", name="Score against tokens")).to_be_visible()
    drag_to(view, 0)
    wait_until(lambda: "struck out. <b>Scored, not tested." in notebook.save())
    notebook.restart()
    notebook.reload()
    page = notebook.page
    try:
        page.evaluate("jupyterapp.shell.expandLeft()")
        page.set_viewport_size({"width": 900, "height": 1300})
        still = page.locator(".cn-still:visible")
        expect(still).to_contain_text(re.compile(r"Run on .* Not checked against today's code"))
        wait_until(lambda: still.evaluate("still => still.clientWidth < 600"))
        assert still.evaluate("still => still.scrollWidth <= still.clientWidth + 1")
    finally:
        page.evaluate("jupyterapp.shell.collapseLeft()")
        page.set_viewport_size({"width": 1400, "height": 1300})


def test_an_old_effect_never_passes_for_new(notebook):
    notebook.llm.script = reader
    (notebook.folder / "code.txt").write_text("AB")
    view = notebook.show(CHANGING)
    run(view)
    (notebook.folder / "code.txt").write_text("ab")
    view = notebook.show(CHANGING)
    heat = view.locator("cn-ladder")
    expect(heat).to_contain_text("▲ +1.00")
    expect(heat).to_contain_text(re.compile(r"Run on .* Not checked against today's code"))

    may_answer = threading.Event()
    notebook.llm.script = lambda body: may_answer.wait(60) and reader(body)
    sent = len(notebook.llm.requests)
    view.get_by_text("Change or run again").click()
    button(view, "Run").click()
    wait_until(lambda: len(notebook.llm.requests) > sent)
    button(view, "Stop").click()
    expect(button(view, "Abandon requests")).to_be_visible()
    may_answer.set()
    expect(heat).to_contain_text("These may no longer hold")
    notebook.look("heat-map-outdated")
    run(view)
    expect(heat).to_contain_text("▼ -1.00")
    expect(heat).not_to_contain_text("no longer hold")


def test_the_panel_runs_with_the_preview_s_changes_and_shows_the_server_s_error(notebook):
    view = open_untagged(notebook, model='mock("@fault=400")')
    button(view, "Run").click()
    expect(view.locator(".cn-ablation")).to_contain_text("The upstream server refused the request")
    expect(view.locator("cn-ladder")).to_have_count(0)

    notebook.run(DOORS + 'tools[0] = make_tool("gate", 3, extra=["[EXAMPLES] Gone. [/EXAMPLES]"])')
    view = notebook.show("cn.workbench(make_study(make_suite(tools), mock()))")
    button(view, "what matters").click()
    view.get_by_role("combobox", name="Level", exact=True).select_option("minimal")
    expect(view.get_by_role("alert")).to_contain_text("Ablate a longer level under “Level”")
    view.get_by_role("combobox", name="Level", exact=True).select_option("full")
    button(view, "levels").click()
    view.get_by_label("Tool", exact=True).select_option("gate")
    button(view, "examples").click()
    button(view, "what matters").click()
    expect(view).to_contain_text("With your changes")
    run(view)
    expect(view.locator("cn-ladder")).to_contain_text("2 sentences help.")
    expect(view.locator("cn-ladder")).not_to_contain_text("Gone.")
