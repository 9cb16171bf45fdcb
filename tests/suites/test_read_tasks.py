import csv
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn

EXPECTED = [("a", "Café, or tea; which?", "0042"), ("b", "Symbol?", "NA")]
COMMAS = 'id,prompt,target\na,"Café, or tea; which?",0042\nb,Symbol?,NA\n'
RECORDS = [dict(zip(("id", "Question", "answer"), row, strict=True)) for row in EXPECTED]


def read(source):
    return [(task.id, task.prompt, task.target) for task in cn.read_tasks(source)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", COMMAS),
        ("t.csv", COMMAS.replace("\n", "\r\n")),
        ("t.csv", 'Question\n;;\n ID ;Input;EXPECTED;\na;"Café, or tea; which?";0042;\n;;\n\nb;Symbol?;NA;'),
        ("t.csv", 'sep=,\nid, prompt, target\na, "Café, or tea; which?", 0042\nb, Symbol?, NA\n'),
        ("t.tsv", "Task ID\tprompt\ttarget\na\tCafé, or tea; which?\t0042\nb\tSymbol?\tNA\n"),
        ("t.json", json.dumps({"tasks": RECORDS}, indent=1, ensure_ascii=False)),
        ("t.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_files_as_people_save_them(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert read(name) == EXPECTED


def test_a_workbook_reads_as_it_shows():
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in (["My tasks"], [], ["ID", "Question", "Answer"], ["a", EXPECTED[0][1], 42], [], EXPECTED[1]):
        sheet.append(row)
    sheet["C4"].number_format = "0000"
    book.save("t.xlsx")
    assert read("t.xlsx") == EXPECTED
    sheet["C4"] = "=1+1"
    book.save("t.xlsx")
    with pytest.raises(ValueError, match=r"row 4.*formula"):
        read("t.xlsx")


def test_a_frame_keeps_its_values_and_other_columns_become_metadata():
    assert read(pd.DataFrame(RECORDS).set_index("id")) == EXPECTED
    (task,) = cn.read_tasks(pd.DataFrame({"input": ["Go"], "topic": ["x"]}))
    assert (task.id, task.target, task.metadata) == ("1", None, {"topic": "x"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no prompt column"),
        ("a,b\n1,2", "no prompt column.*a, b"),
        ("prompt,target", "no task"),
        ("prompt,target\nOne, two,3", "row 2.*more cells"),
        ("prompt,target\nx,1\ny,", "row 3.*no target"),
        ("prompt,target\n\n,1", "row 3.*no prompt"),
        ('prompt,target\nx,1\n"open,2\nz,3', "row 3.*quote"),
        ("id,prompt\na,x\na,y", "row 3.*duplicate of row 2"),
        ("question,input\nx,y", "row 2.*'question' and 'input'"),
    ],
)
def test_what_is_ambiguous_names_the_row_and_the_cause(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        cn.read_tasks("t.csv")


CELL = st.text('ab0,;\t"\n é=', min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_table_reads_back(rows, delimiter):
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("prompt", "target"), *rows])
    assert [row[1:] for row in read("t.csv")] == rows
