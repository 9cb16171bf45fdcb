"""The one reader of JSON and JSON Lines."""

import io
import json
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corral_nb.files import json_rows

VALUES = st.recursive(
    st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
ROWS = st.lists(st.dictionaries(st.text(max_size=3), VALUES, max_size=3), min_size=2, max_size=4)


def read(text):
    return list(json_rows(io.StringIO(text, newline=""), "f.json", list))


@given(ROWS, st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
def test_each_line_is_a_row(rows, end):
    found = read(end.join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert [(row.unit, row.value) for row in found] == [("line", row) for row in rows]


@given(ROWS, st.sampled_from([None, 0, 2]), st.sampled_from([(",", ":"), (",\n", ":"), ("\n,", ":\n")]))
def test_one_value_is_read_whole_wherever_its_lines_break(rows, indent, separators):
    found = read(json.dumps(rows, indent=indent, separators=separators))
    assert found == [("row", number, row) for number, row in enumerate(rows, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1\n{"a": 2}\n', "line 1: this is no valid JSON"),
        ('{"a": 1}\n\n{"a": 2}\n{"a"\n', "line 4: this is no valid JSON"),
        ('\n[\n{"a": 1},\n{a}\n]', "line 4: this is no valid JSON"),
        pytest.param("[" * 200_000, "line 1: this is nested too deeply", id="deep"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_lines_that_were_read_are_not_kept():
    class Line(str):
        pass

    given_out = []

    def lines():
        while True:
            given_out.append(weakref.ref(line := Line("{}")))
            yield line

    rows = json_rows(lines(), "f.jsonl", list)
    for _ in range(900):
        next(rows)
    assert sum(line() is not None for line in given_out) < 100
