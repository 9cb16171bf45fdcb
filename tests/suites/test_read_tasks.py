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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", COMMAS),
        ("t.csv", COMMAS.replace("\n", "\r\n")),
        ("t.csv", 'Question\n;;\n ID ;Input;EXPECTED;\na;"Café, or tea; which?";0042;\n;;\n\nb;Symbol?;NA;'),
        ("t.csv", 'sep=,\nid, prompt, target\na, "Café, or tea; which?", 0042\nb, Symbol?, NA\n'),
        ("t.tsv", "Task ID\tprompt\ttarget\na\tCafé, or tea; which?\t0042\nb\tSymbol?\tNA\n"),
        ("t.json", json.dumps({"tasks": RECORDS}, indent=1, ensure_ascii=False)),
        ("t.json", json.dumps({"note": "Mine.", "tags": ["x"], "examples": RECORDS})),
        ("t.json", json.dumps({"input": RECORDS})),
        ("t.json", json.dumps({"dev": {id: {"input": prompt, "ideal": ideal} for id, prompt, ideal in EXPECTED}})),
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


def test_what_lies_around_a_sheets_tasks_does_no_harm():
    book = openpyxl.Workbook()
    sheet = book.active
    for row in (
        ["prompt", "target", "note"],
        ["a_x000D_\nb", 5, "#N/A"],
        ["c", None, "=1+1"],
        [None, None, "#N/A", "#REF!"],
    ):
        sheet.append(row)
    sheet["B2"].number_format = r"0\%"
    sheet.merge_cells("B2:B3")
    sheet["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save("t.xlsx")
    assert read("t.xlsx") == [("1", "a\nb", "5"), ("2", "c", "5")]
    assert cn.read_tasks("t.xlsx")[0].metadata == {"note": "#N/A"}
    sheet["A4"] = "#N/A"
    book.save("t.xlsx")
    with pytest.raises(ValueError, match=r"row 4.*'prompt' has no value \(#N/A"):
        read("t.xlsx")


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "Café"), ("cp1251", "Сколько весит груша?"), ("gbk", "梨有多重")]
)
def test_a_code_page_is_refused_until_it_is_named(encoding, text):
    Path("t.csv").write_bytes(f"prompt\n{text}\n".encode(encoding))
    assert cn.read_tasks("t.csv", encoding=encoding)[0].prompt == text
    with pytest.raises(ValueError, match=r"UTF-8.*encoding="):
        cn.read_tasks("t.csv")
    for wrong in ("utf-8", "no-such"):
        with pytest.raises(ValueError, match=f"encoding '{wrong}'"):
            cn.read_tasks("t.csv", encoding=wrong)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", ["€", "aÉbÉcÉ", "±÷§¶", "ÀÉÎÕÜ"])
def test_utf8_is_never_taken_for_something_else(text):
    Path("t.csv").write_bytes(f"prompt\n{text}".encode())
    assert read("t.csv") == [("1", text, None)]


def test_parquets_lists_are_lists():
    record = {"messages": [{"role": "user", "content": "Go"}], "answer": ["Genoa", "Genova"], "extra": {"sizes": [1]}}
    pd.DataFrame([record]).to_parquet("t.parquet")
    expected = cn.Task("1", record["messages"], target=record["answer"], metadata={"extra": {"sizes": [1]}})
    assert repr(cn.read_tasks("t.parquet")) == repr(cn.read_tasks(pd.read_parquet("t.parquet"))) == repr([expected])


@pytest.mark.parametrize(
    ("columns", "target"), [("Correct answer,topic", "1"), ("solution,answer", "2"), ("solution,ideal", None)]
)
def test_another_tools_name_for_the_target_counts_if_it_is_the_only_one(columns, target):
    Path("t.csv").write_text(f"prompt,{columns}\nGo,1,2")
    (task,) = cn.read_tasks("t.csv")
    assert task.target == target and task.metadata[columns.split(",")[0]] == "1"


def test_a_row_that_looks_like_a_header_is_a_task():
    Path("t.csv").write_text("prompt,topic\nGo,x\nquestion,answer\n")
    assert [task.prompt for task in cn.read_tasks("t.csv")] == ["Go", "question"]


def test_json_with_two_lists_of_tasks_is_refused_unless_it_is_a_task():
    Path("t.json").write_text(json.dumps({"train": RECORDS, "test": RECORDS}))
    with pytest.raises(ValueError, match=r"several keys \(train, test"):
        read("t.json")
    Path("t.json").write_text(json.dumps({"prompt": "Go", "shots": RECORDS}))
    assert read("t.json") == [("1", "Go", None)]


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
        ("Question,Set 1\nprompt,target\nx,1", "rows 1 and 2 both look like the header"),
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
