"""The preview, in JupyterLab."""

import itertools
import re

from aiohttp import web
from playwright.sync_api import expect

import corral_nb as cn

from helpers import wait_until
from lab import BUSY, button, pane, pressed, tab

SUITE = cn.load_suite("instruments")
# Three tools without tags, whose arguments are described in their schemas.
FLAT = """
def flat(name):
    properties = {"to": {"type": "string", "description": "The town. Write it in capitals."}}
    schema = {"name": name, "description": f"Send by {name}. Use it for gifts.", "parameters": {"properties": properties}}
    return cn.Tool.from_schema(schema)
post = cn.Suite("post", tools=list(map(flat, ["rail", "road", "ship"])), tasks=[cn.Task("t", "?", target="x")],
                scorer=cn.scorers.exact, mode="first_reply")
bench = cn.workbench(cn.Study(post, mock(), levels="brief", path=None)); bench"""


def test_the_slider_shows_the_very_text_while_the_kernel_is_busy(notebook):
    view, page = notebook.show("preview = cn.preview(suite); preview"), notebook.page
    notebook.start(BUSY, 1)
    wait_until((notebook.folder / "busy").exists)
    start, end = (view.get_by_role("listitem").nth(index).bounding_box() for index in (1, 7))
    page.mouse.move(start["x"] + start["width"] / 2, start["y"] + 65)
    page.mouse.down()
    page.mouse.move(end["x"] + end["width"] / 2, end["y"] + 65, steps=5)
    page.mouse.up()
    expect(pane(view)).to_contain_text("No video.")
    assert pane(view).text_content() == cn.preview(SUITE, level="comprehensive").text
    page.keyboard.press("ArrowLeft")
    expect(pane(view).locator("mark").first).to_have_text("Give whole numbers.")
    (notebook.folder / "busy").unlink()
    wait_until(lambda: notebook.run("print(preview.level)") == "syntactical")


def test_a_change_far_down_is_scrolled_into_view_and_a_given_variant_has_its_ticks(notebook):
    view = notebook.show("cn.preview(suite, level=cn.Variant('detailed', drop='brief', add='examples', only='photo'))")
    expect(pane(view).locator("del").first).to_be_in_viewport()
    view.get_by_label("Tool", exact=True).select_option("photo")
    expect(pressed(view, "Sections")).to_have_text(["detailed", "examples", "args"])
    notebook.look("preview-variant")


def test_edits_are_linted_and_survive_and_a_bad_name_is_explained(notebook):
    view = notebook.show("bench = cn.workbench(cn.Study(suite, mock(), levels='brief', path=None)); bench")
    tool, editor, lint = view.get_by_label("Tool", exact=True), view.locator("textarea"), view.locator(".cn-lint")
    tool.select_option("dose")
    button(view, "Edit docstring").click()
    editor.press("Control+Home")
    editor.press_sequentially("[DETIALED] dd [/DETAILED]\n")
    expect(lint).to_contain_text("line 1: [DETIALED]")
    notebook.look("preview-editing")
    tool.select_option("spin")
    button(view, "xml").click()
    view.get_by_role("slider").press("ArrowRight")
    expect(editor).to_have_value(re.compile("^Run the centrifuge"))
    tool.select_option("dose")
    expect(editor).to_have_value(re.compile(r"^\[DETIALED\] dd \[/DETAILED\]\nDispense"))

    view.get_by_label("Name", exact=True).fill("detailed")
    expect(view.get_by_role("alert")).to_contain_text("cannot be named 'detailed'")
    view.get_by_label("Name", exact=True).fill("mine")
    expect(view.get_by_role("alert")).to_have_count(0)
    view.get_by_label("Name", exact=True).press("Enter")
    tab(view, "Launch")
    expect(pressed(view, "Levels")).to_have_text(["brief", "mine"])


def test_a_flat_tool_is_offered_tags_and_a_failed_draft_is_explained(notebook):
    view = notebook.show(f'''
def ship(parcel: str):
    """Ship a parcel. It goes by rail. Use it for gifts."""
def writer(request):
    exec({BUSY!r})
    return "1: contextual\\n2: procedural"
flat = cn.Suite("post", tools=[ship], tasks=suite.tasks[:2], scorer=cn.scorers.exact)
cn.workbench(cn.Study(flat, writer, path=None))''')
    button(view, "levels").click()
    expect(view.locator(".cn-flat")).to_contain_text("ship reads the same at every level")
    notebook.look("preview-flat")
    name = view.get_by_label("Have the sentences sorted")
    name.fill("endpoint/nowhere")
    button(view, "Draft tags").click()
    expect(view.get_by_role("alert")).to_contain_text("An endpoint needs a name and an address")
    notebook.look("preview-failed")
    name.fill("writer")
    button(view, "Draft tags").click()
    expect(button(view, "Drafting…")).to_be_disabled()
    wait_until((notebook.folder / "busy").exists)
    notebook.look("preview-drafting")
    (notebook.folder / "busy").unlink()
    expect(view.locator(".cn-flat")).to_have_count(0)
    view.get_by_role("slider").fill("3")
    expect(pane(view)).to_contain_text("Use it for gifts.")
    expect(pane(view).locator("del")).to_contain_text("It goes by rail.")
    notebook.look("preview-drafted")


def test_an_example_that_calls_a_sibling_is_no_finding(notebook):
    view = notebook.show('''
def get_user():
    """Get one. [EXAMPLES] get_users() [/EXAMPLES] [DETIALED] Slow. [/DETAILED]"""
def get_users():
    """Get all. [DETIALED] Slow. [/DETAILED]"""
cn.preview([get_user, get_users])''')
    view.get_by_label("Tool", exact=True).select_option("get_user")
    expect(view.locator(".cn-lint .cn-mistake")).to_have_text([re.compile("get_user, .*DETIALED")])


def test_each_tool_has_its_own_section_switches(notebook):
    view = notebook.show("preview = cn.preview(suite, level='comprehensive'); preview")
    tool, sections = view.get_by_label("Tool", exact=True), view.get_by_role("group", name="Sections")
    tool.select_option("spin")
    expect(view).to_contain_text("Sections of spin")
    button(sections, "examples").click()
    tool.select_option("dose")
    expect(view).to_contain_text("Sections of dose")
    expect(button(sections, "examples")).to_have_attribute("aria-pressed", "true")
    button(sections, "detailed").click()
    expect(pane(view).locator("del").first).to_have_attribute("data-section", "detailed")
    tool.select_option("spin")
    expect(button(sections, "examples")).to_have_attribute("aria-pressed", "false")
    expect(button(sections, "detailed")).to_have_attribute("aria-pressed", "true")
    tool.select_option("")
    expect(sections.locator("[aria-pressed=mixed]")).to_have_text(["detailed", "examples"])
    button(view, "native").click()
    expect(pane(view)).to_contain_text('"type": "function"')
    assert not [text for text in pane(view).locator("del, ins").all_inner_texts() if re.search(r'^ *["{}]|\\n', text)]
    notebook.look("preview-own-sections")
    assert notebook.run("print(preview.variant.drop)") == "{'spin': ('examples',), 'dose': ('detailed',)}"


def test_a_tool_is_renamed_and_another_hidden(notebook):
    view = notebook.show("preview = cn.preview(suite); preview")
    tool = view.get_by_label("Tool", exact=True)
    tool.select_option("dose")
    button(view, "hide dose").click()
    expect(pane(view).locator("del")).to_have_attribute("data-section", "hidden")
    tool.select_option("spin")
    expect(view).to_contain_text("Sections of spin")
    view.get_by_text("Rename", exact=True).click()
    view.get_by_label("New name of spin.time").fill("minutes")
    view.get_by_label("New name of spin", exact=True).fill("centrifuge")
    button(view, "Apply").click()
    expect(pane(view).locator("ins").first).to_have_text("## centrifuge(tube, minutes)")
    notebook.look("preview-renamed")
    assert (
        notebook.run("print(preview.variant.name)")
        == "brief without dose with spin as centrifuge, spin.time as minutes"
    )


def test_drafts_outlive_a_failure_and_join_the_study_at_all_levels_as_corrected(notebook):
    labels = "1: procedural\n2: syntactical"

    def fail_the_third(body):
        if "is ship" in str(body):
            raise web.HTTPBadRequest
        return labels

    notebook.llm.script = fail_the_third
    view = notebook.show(FLAT)
    button(view, "levels").click()
    button(view, "Draft tags").dblclick()
    expect(view.get_by_role("alert")).to_contain_text("for the tags of ship failed")
    expect(view.locator(".cn-flat")).to_contain_text("Still the same from brief to comprehensive: ship.")
    assert len(notebook.llm.requests) == 3
    notebook.look("preview-partly-drafted")
    notebook.llm.script = lambda body: labels
    button(view, "Draft tags").dblclick()
    expect(view.locator(".cn-flat")).to_have_count(0)
    button(view, "Add all levels").click()
    expect(view).to_contain_text("✓ 5 levels in the study")
    expect(view.get_by_role("alert")).to_have_count(0)
    assert len(notebook.llm.requests) == 4

    button(view, "Edit docstring").click()
    argument = view.get_by_label("Description of to")
    expect(argument).to_have_value("The town. [ARGS_SYNTACTICAL] Write it in capitals. [/ARGS_SYNTACTICAL]")
    argument.fill("The town. [ARGS_DETAILED] Write it in capitals. [/ARGS_DETAILED]")
    expect(view).to_contain_text("The study has an earlier draft.")
    notebook.look("preview-correcting")
    button(view, "Update all levels").click()
    expect(view).to_contain_text("✓ 6 levels in the study")
    tab(view, "Launch")
    drafted = [f"draft {level}" for level in ("minimal", "brief", "detailed", "procedural", "syntactical", "full")]
    expect(pressed(view, "Levels")).to_have_text(["brief", *drafted])
    assert notebook.run("print(['capitals' in tool.render(bench.study.levels[3]) for tool in post.tools])") == (
        "[True, False, False]"
    )


def test_the_slider_s_labels_stay_apart_beside_the_file_browser(notebook):
    view, page = notebook.show("cn.preview(suite, level='comprehensive')"), notebook.page
    page.set_viewport_size({"width": 900, "height": 1300})
    page.evaluate("jupyterapp.shell.expandLeft()")
    try:
        wait_until(lambda: view.bounding_box()["width"] < 650)
        boxes = view.locator(".cn-level, .cn-tokens").evaluate_all(
            """labels => labels.map(label => {
                const text = new Range();
                text.selectNodeContents(label);
                return text.getBoundingClientRect().toJSON();
            })"""
        )
        for one, other in itertools.combinations(boxes, 2):
            gaps = [
                max(one[low], other[low]) - min(one[high], other[high])
                for low, high in [("left", "right"), ("top", "bottom")]
            ]
            assert gaps[0] >= 4 or gaps[1] >= 0
        assert view.locator(".cn-level").first.evaluate("label => parseFloat(getComputedStyle(label).fontSize)") >= 11
        notebook.look("preview-narrow")
    finally:
        page.evaluate("jupyterapp.shell.collapseLeft()")
        page.set_viewport_size({"width": 1400, "height": 1300})


def test_an_ablation_shows_its_price_first_and_ends_in_a_heat_map(notebook):
    view = notebook.show("""model = mock(price=(1, 1))
bench = cn.workbench(cn.Study(suite.select([t.id for t in suite.tasks[:10]]), model, levels='brief', path=None)); bench""")
    button(view, "what matters").click()
    panel = view.locator(".cn-ablation")
    expect(panel).to_contain_text(re.compile(r"100 trials to run: .*\$0\.\d+"))
    panel.get_by_label("Trials of each task").select_option("20")
    expect(panel).to_contain_text("200 trials to run")
    assert not notebook.llm.requests
    notebook.look("ablation-price")
    button(panel, "Run").click()
    expect(view.get_by_role("slider", name="Length of the text")).to_be_visible()
    assert 200 <= len(notebook.llm.requests) < 210  # A few more may test that the server reads long prompts.
    notebook.look("ablation-done")
    button(view, "levels").click()
    expect(pane(view)).to_be_visible()
    expect(panel).to_have_count(0)
