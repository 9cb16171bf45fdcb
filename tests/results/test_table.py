from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from corral_nb.reporting.table import Styled, Table


class Cells(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.cells = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "td":
            self.cells.append("")

    def handle_data(self, data):
        if self.cells:
            self.cells[-1] += data.strip("\n")


@settings(max_examples=50, derandomize=True)
@given(st.text("ab|`*_<>&[]()!$~#", min_size=1, max_size=12))
@example("<img src=x>|[a](b)")
def test_any_text_stays_text_in_its_own_cell(text):
    table = Table(["A", "B", "C"], [[text, Styled(text, "code"), ["1", Styled("", "quiet"), Styled("yes", "strong")]]])
    for html in (table.html(), MarkdownIt().enable("table").render(table.markdown())):
        page = Cells(html)
        assert page.cells == [text, text, "1 yes"]
        assert page.tags <= {"table", "thead", "tbody", "tr", "th", "td", "code", "b", "strong"}


def test_names_stand_left_and_figures_right():
    table = Table(["Level", "Score"], [["a\nb", "1"], ["minimal", ""]], caption="Scores.")
    assert table.text().splitlines() == ["Level    Score", "a b          1", "minimal", "Scores."]
