"""The heat map, in JupyterLab."""

from playwright.sync_api import expect

from ablating_suites import RULE, reader
from helpers import ROOT
from lab import HOSTILE, button, pressed, tab, tab_to

UNTAGGED = f"""import sys; sys.path.append({str(ROOT / "tests")!r})
from ablating_suites import make_study, make_suite, make_tool
tools = [make_tool("gate", extra=[{HOSTILE + "."!r}]), make_tool("safe")]
bench = cn.workbench(make_study(make_suite(tools), mock(price=(1, 1)), repeats=1)); bench"""


def test_from_untagged_tools_to_the_heat_map_to_a_variant_in_the_study(notebook):
    notebook.llm.script = reader
    view, page = notebook.show(UNTAGGED), notebook.page
    button(view, "what matters").click()
    expect(view.locator(".cn-ablation")).to_contain_text("60 trials to run")
    assert not notebook.llm.requests
    button(view.locator(".cn-ablation"), "Run").click()
    heat = view.locator(".cn-heat")
    expect(heat).to_contain_text("2 sentences help.")

    rows, details = heat.get_by_role("treegrid"), heat.get_by_role("region", name="This sentence")
    rows.get_by_text(RULE.format(name="safe")).click()
    expect(details.locator("figure pre")).to_have_text(['safe(code="AB")', 'safe(code="ab")'])
    expect(details).to_contain_text("▲ +1.00 helps")

    page.keyboard.press("ArrowDown")  # From here on, by keyboard alone.
    expect(details).to_contain_text("Shelf 0 of safe is grey.")
    tab_to(page, button(heat, "Strike out"))
    page.keyboard.press("Enter")
    expect(rows.locator("del")).to_have_text("Shelf 0 of safe is grey.")
    tab_to(page, heat.get_by_label("Name of the variant"))
    page.keyboard.type("no shelf\n")
    expect(heat).to_contain_text("no shelf is in the study")
    notebook.look("heat-map")

    tab(view, "Launch")
    expect(pressed(view, "Levels").filter(has_text="no shelf")).to_be_visible()
    shown = notebook.run("print(tools[1].schema(bench.launcher.study.levels[-1])['description'])")
    assert shown == f"Ask safe.\n\n{RULE.format(name='safe')} Shelf 1 of safe is grey."
