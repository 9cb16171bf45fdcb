"""The docs' links lead somewhere, and the README's examples run, with a scripted model in place of the real ones."""

import json
import re
from pathlib import Path

import corral_nb as cn

from helpers import ROOT, call


def scripted(request):
    first, last = (request["messages"][index]["content"] for index in (0, -1))
    if "Write one sentence" in first:
        return "Give the time in minutes."
    if "different requests" in first:
        arguments = {"timezone": "UTC"} if "get_current" in first else {"time": "12:00", "source_timezone": "UTC", "target_timezone": "CET"}  # fmt: skip
        return "\n".join(json.dumps({"prompt": f"Case{len(first)}x{n}", "arguments": arguments}) for n in range(5))
    if country := re.search(r"parcel 7 to (\w+)", last):
        code = {"Germany": "DE", "Japan": "JP", "Mexico": "MX", "Spain": "ES"}.get(country[1], country[1][:2].upper())
        arguments = {"parcel": 7, "country": code if "ISO" in json.dumps(request["tools"]) else country[1]}
        return {"tool_calls": [{"id": "1", "function": {"name": "ship", "arguments": json.dumps(arguments)}}]}
    if hours := re.search(r"(\d+) hours", last):
        return call("spin", tube=1, time=int(hours[1]) * (60 if "minutes" in first else 1))
    return call("get_current_time", timezone="UTC")


def test_the_examples_lead_to_a_verdict_a_sentence_a_better_docstring_and_a_report(capsys):
    names = {"scripted": scripted}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text()):
        if example.startswith("def spin"):
            Path("tools.py").write_text(example)
        else:
            exec(re.sub(r'"local[^"]*"', "scripted", example), names)
        if "cn.ablate" in example:
            (helps,) = names["found"].effects.query("decision == 'helps'")["text"]
            assert "ISO code" in helps
    assert "Documentation helps: detailed scores 1.00 above minimal." in capsys.readouterr().out
    assert "Run the centrifuge. Give the time in minutes." in Path("tools.py").read_text()
    assert len(cn.read_tasks("tasks.csv")) == 12 and "convert_time" in Path("report.html").read_text()


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        return [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", page.read_text())
        ]

    links = [
        (page, *link)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for link in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 50
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)
