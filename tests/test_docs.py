"""The docs' links lead somewhere."""

import re

from helpers import ROOT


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
