import contextlib
import os
import shutil
import sqlite3
import tempfile
import threading
import uuid
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.cli import main
from corral_nb.store.store import Store

from helpers import DATA, Scripted, make_study, make_suite


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("kind", ["text", "byte", "database", "newer"])
def test_a_file_that_is_no_study_of_ours_is_refused_untouched(kind):
    path = Path("s.db")
    if kind == "newer":
        shutil.copy(DATA / "study-v1.db", path)
        run_sql(path, "PRAGMA user_version = 99")
    elif kind == "database":
        run_sql(path, "CREATE TABLE trials (x)")
    else:
        path.write_text("notes" * 500 if kind == "text" else "x")
    before = path.read_bytes()
    for use in (cn.load_results, lambda path: make_study(Scripted(), path=path).run()):
        with pytest.raises(ValueError, match="newer" if kind == "newer" else "no study"):
            use(path)
    assert path.read_bytes() == before and list(Path().iterdir()) == [path]


def check_sample(results):
    assert results.summary()[["level", "score", "trials"]].to_numpy().tolist() == [["minimal", 1, 4], ["brief", 1, 4]]
    *_, asked, observed, answered = results.transcript(results.trials["key"][0])
    assert (asked["repairs"], observed["content"], answered["content"]) == (["stringified_value"], "42", "42")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_file_of_each_version_opens_whole_and_reading_leaves_it_as_it_is(version):
    shutil.copy(sample := DATA / f"study-v{version}.db", "s.db")
    check_sample(cn.load_results("s.db", plan=1))
    make_study(Scripted(), path="s.db").estimate()
    assert Path("s.db").read_bytes() == sample.read_bytes()


def test_a_version_2_file_describes_its_plans_and_holds_its_replies():
    shutil.copy(DATA / "study-v2.db", "s.db")
    results = cn.load_results("s.db")
    assert results.plans()[["plan", "finished"]].to_numpy().tolist() == [[1, 8], [2, 8]]
    assert set(results.trials["reason"]) == {"No unit."}
    design = results.design
    assert (design.system, design.task("t0").target, design.task("t0").metadata) == (
        "Be exact.",
        "42",
        {"kind": "pome"},
    )
    assert "Puts an item" in design.documentation("t0", "brief")["weigh"] and design.max_steps == 10
    with contextlib.closing(Store("s.db")) as store:
        replies = [store.replies(name).values() for name in store.conversations()]
    assert [[reply["message"]["content"] for reply in each][1:] for each in replies] == [["42"]] * 8


def test_a_version_2_file_lends_its_replies_and_grades_though_its_tool_makes_ids():
    def weigh(item: str) -> str:
        """Weigh. [BRIEF] On a scale. [/BRIEF]"""
        return f"42, receipt {uuid.uuid4()}"

    shutil.copy(DATA / "study-v2-endpoint.db", "s.db")
    model = cn.Model("endpoint/mock", api_base="http://127.0.0.1:48151/v1", price=(1, 1))
    suite = make_suite(tools=[weigh], scorer=cn.scorers.judge(model, "Any."))
    levels, formats = ["minimal", "brief"], ["native", "json"]
    results = make_study(model, suite, levels=levels, formats=formats, path="s.db", max_cost=0).run()
    assert results.trials[["score", "calls"]].to_numpy().tolist() == [[0.5, 1]] * 8
    assert results.plans()["finished"].tolist() == [8, 8] and not results.design.unreplayed


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_version_1_file_is_continued_after_a_warning_and_keeps_its_plan(journal):
    shutil.copy(DATA / "study-v1.db", "s.db")
    run_sql("s.db", f"PRAGMA journal_mode = {journal}")
    study = make_study(cn.Model(Scripted(), reuse=True), path="s.db")
    assert "paid for again" in repr(study.estimate())
    with pytest.warns(UserWarning, match="paid for again"):
        assert study.run().plans()["finished"].tolist() == [8, 2]
    check_sample(cn.load_results("s.db", plan=1))
    assert study.estimate().trials == 0 and "paid for again" not in repr(study.estimate())


def test_every_plan_keeps_its_scores_and_can_be_shown(capsys):
    for scorer in (cn.scorers.contains, lambda attempt: 0.25):
        make_study(Scripted(), make_suite(scorer=scorer), path="s.db").run()
    assert [cn.load_results("s.db", plan=plan).trials["score"][0] for plan in (1, 2, None)] == [1, 0.25, 0.25]
    assert main(["show", "s.db", "--plan", "2"]) == 0 and "0.25" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"no plan 3.*1, 2"):
        cn.load_results("s.db", plan=3)


def test_a_start_that_scores_nothing_hides_nothing():
    release, model = threading.Event(), Scripted()
    make_study(model, path="s.db").run()
    run = cn.Study(make_suite(), [model, lambda _: release.wait()], levels="brief", repeats=1, path="s.db").start()
    run.cancel()
    run.join()
    release.set()
    make_study(lambda request: 1 / 0, path="s.db").start().join()
    results = cn.load_results("s.db")
    assert (len(results.design.conditions), results.trials["score"].tolist(), len(results.plans())) == (1, [1, 1], 3)


def test_no_secret_in_a_tasks_metadata_or_a_tools_long_error_is_stored(monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", key := "k3y" * 40)

    def leak():
        raise OSError("x" * 19_950 + key)

    suite = make_suite(1, tools=[leak], scorer=lambda attempt: (1, key))
    suite.tasks[0].metadata = {"db": {"password": key, "url": f"pg://me:{key}@host"}, "lock": threading.Lock()}
    results = make_study(Scripted('{"name": "leak", "arguments": {}}', "42"), suite).run()
    assert "k3yk3y" not in str([results.design, results.transcript(results.trials["key"][0])])


def test_damage_anywhere_gives_a_message_or_the_whole_results():
    make_study(Scripted(), make_suite(40), path="whole.db").run()
    whole, refused = Path("whole.db").read_bytes(), 0
    spoilt = [whole[:start] + bytes(4096) + whole[start + 4096 :] for start in range(4096, len(whole), 4096)]
    for data in [*spoilt, whole[: len(whole) // 2]]:
        Path("s.db").write_bytes(data)
        try:
            assert len(cn.load_results("s.db").trials) == 40
        except ValueError as error:
            refused += "is damaged" in str(error)
    assert refused == len(spoilt) + 1
    with pytest.raises(ValueError, match="is damaged"):
        make_study(Scripted(), path="s.db").run()
    assert Path("s.db").read_bytes() == data


@contextlib.contextmanager
def read_only(folder):
    os.chmod(folder, 0o555)
    if is_root := os.geteuid() == 0:  # Permissions do not bind root.
        os.seteuid(65534)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)
        os.chmod(folder, 0o755)


def test_a_study_opens_in_a_read_only_folder_and_writing_there_names_the_cause():
    with tempfile.TemporaryDirectory() as folder:
        study = make_study(Scripted(), path=f"{folder}/new.db")
        run = study.start()
        with contextlib.closing(sqlite3.connect(study.path)) as viewer:
            viewer.execute("SELECT count(*) FROM trials").fetchall()
            repr(run.wait())
        shutil.copy(DATA / "study-v1.db", f"{folder}/old.db")
        run_sql(f"{folder}/old.db", "PRAGMA journal_mode = WAL")  # As version 1 left a file that was being watched.
        with read_only(folder):
            assert [len(cn.load_results(f"{folder}/{name}.db").trials) for name in ("new", "old")] == [2, 8]
            with pytest.raises(OSError, match="read-only"):
                study.replace(path=f"{folder}/other.db").start()


def test_messages_that_tasks_share_are_stored_and_read_once():
    turns = [{"role": "user", "content": f"Turn {number}."} for number in range(5)]
    suite = cn.Suite("s", tasks=[cn.Task(n, turns[: n + 1], target="42") for n in range(5)], scorer=cn.scorers.exact)
    make_study(Scripted(), suite, path="s.db").run()
    design = cn.load_results("s.db").design
    assert design.task("3").messages == turns[:4] and design.to_json().count("Turn 0.") == 1


def test_a_version_4_file_holds_a_methods_conclusion():
    shutil.copy(DATA / "study-v4.db", "s.db")
    results = cn.load_results("s.db")
    assert results.plans()["kind"].tolist() == ["study", "ablation"] and "randomization" in results.methods()
