import io
import json
import shutil
from pathlib import Path

import hypothesis
import pandas as pd
import pytest
from hypothesis import strategies
from results.frames import frame_of, results_by, results_of

import corral_nb as cn

from helpers import DATA, Scripted, make_study, make_suite, weigh


def run(name, answer="42", path=None, **options):
    suite = make_suite()
    suite.name = name
    model = cn.Model(Scripted(answer), label="m", price=(1, 1))
    return make_study(model, suite, path=path or f"{name}.db", **{"levels": ["detailed", "workflow"], **options}).run()


def test_equal_ids_in_two_suites_are_two_tasks():
    results = results_by(
        "suite", a=frame_of(minimal=[0] * 20, full=[1] * 20), b=frame_of(minimal=[0] * 20, full=[0] * 20)
    )
    assert results.summary()["tasks"].tolist() == [40, 40] and len(results.tasks()) == 40
    assert set(results.flips("minimal", "full")["suite"]) == {"a"}
    with pytest.warns(UserWarning, match="40 of the rows repeat.*`suite`"):
        cn.Results(results.trials.drop(columns="suite"))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_trial_in_several_files_counts_once_and_keeps_its_transcript():
    pears, plums = run("pears"), run("plums", "7")  # They have the same keys.
    pears.to_csv("pears.csv")
    plums.to_parquet("plums.parquet")
    shutil.copy("pears.db", "copy.db")
    joined = cn.load_results(["pears.csv", "plums.parquet", "pears.db", "copy.db", Path("plums.db")])
    assert joined.summary()[["tasks", "trials", "score"]].to_numpy().tolist() == [[4, 4, 0.5]] * 2
    assert joined.trials["cost"].sum() == pytest.approx(pears.trials["cost"].sum() + plums.trials["cost"].sum())
    assert [joined.transcript(key, suite=suite)[-1]["content"] for key, suite in joined.trials[["key", "suite"]].drop_duplicates().to_numpy()] == ["42", "42", "7", "7"]  # fmt: skip
    assert joined.summary()["same_as"][1] == "detailed" and not joined.interim and joined.design is None


def test_an_early_export_adds_nothing_to_the_finished_study():
    trials = run("pears").trials
    cn.Results(trials.assign(score=None, status="provider_error")[:3]).to_csv("early.csv")
    cn.Results(trials).to_csv("late.csv")
    assert cn.load_results(["early.csv", "late.csv"]).trials["score"].tolist() == [1] * 4


@pytest.mark.parametrize("suite", ["a", None])
def test_a_copy_without_keys_counts_once(suite):
    results = cn.Results(frame_of(brief=[[1, 1], 0]).assign(suite=suite))
    results.to_csv("a.csv")
    results.to_parquet("a.parquet")
    assert len(cn.load_results(["a.csv", "a.parquet"]).trials) == 3


def test_another_seed_gives_further_repeats_and_says_so():
    run("pears"), run("pears", path="again.db", seed=1)
    with pytest.warns(UserWarning, match="another seed"):
        assert cn.load_results(["pears.db", "again.db"]).summary()["trials"].tolist() == [4, 4]


def test_files_that_name_no_suite_join_only_if_their_tasks_are_not_in_doubt():
    frame_of(brief=[1, 0]).to_csv("a.csv", index=False)
    frame_of(brief=[1, 1]).to_csv("b.csv", index=False)
    frame_of(brief=[1, 1]).assign(task=["x", "y"]).to_csv("c.csv", index=False)
    assert cn.load_results(["a.csv", "c.csv"]).summary()["tasks"][0] == 4
    with pytest.raises(ValueError, match=r"both have a task '0'.*`suite` column"):
        cn.load_results(["a.csv", "b.csv"])
    trials = run("pears").trials.drop(columns="suite")
    trials[:2].to_csv("early.csv")
    trials.to_csv("late.csv")
    assert len(cn.load_results(["early.csv", "late.csv"]).trials) == 4
    assert set(cn.load_results(["early.csv", "pears.db"]).trials["suite"]) == {"pears"}


def test_a_version_1_file_joins_a_new_one():
    shutil.copy(DATA / "study-v1.db", "old.db")
    old, new = cn.load_results("old.db"), run("plums")
    joined = cn.load_results(["old.db", "plums.db"])
    assert len(joined.trials) == len(old.trials) + len(new.trials) and "plums" in joined.methods()
    assert joined.transcript(old.trials["key"][0]) == old.transcript(old.trials["key"][0])


def pears(path, level, model=None, max_steps=10, **edit):
    suite = cn.Suite("pears", **{"tools": [weigh], "tasks": make_suite().tasks, "scorer": cn.scorers.number(), **edit})
    model = cn.Model(Scripted(), label="m", **model or {})
    make_study(model, suite, levels=level, path=f"{path}.db", max_steps=max_steps).run().to_csv(f"{path}.csv")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"tasks": [cn.Task("t0", "Weigh a fig.", target="42")]}, r"prompt or target \(suite 'pears', task 't0'"),
        ({"tools": [cn.tool(weigh, name="scale")]}, "tools' documentation.*level 'minimal'"),
        ({"scorer": cn.scorers.exact}, "the scorer "),
        ({"scorer": cn.scorers.number(tolerance=2)}, "the scorer's settings"),
        ({"system": "Be exact."}, "the system prompt"),
        ({"max_steps": 2}, "max_steps"),
        ({"version": "2"}, "version"),
        ({"model": {"reasoning_effort": "high"}}, "parameters.*another label"),
    ],
)
def test_unlike_studies_are_not_joined_as_files_or_as_exports(edit, message):
    pears("a", "minimal")
    pears("b", ["minimal", "detailed"] if "tools" in edit else "detailed", **edit)
    for files in (["a.db", "b.db"], ["a.db", "b.csv"], ["a.csv", "b.csv"]):
        with pytest.raises(ValueError, match=f"{files[0]} and {files[1]}: they differ in .*{message}"):
            cn.load_results(files)


def test_like_studies_join_across_levels_but_two_scores_of_one_trial_do_not():
    pears("a", "minimal")
    pears("b", "detailed")
    assert cn.load_results(["a.db", "b.csv"]).compare("minimal")["tasks"].tolist() == [2]
    pd.read_csv("a.csv").assign(score=0).to_csv("rescored.csv")
    with pytest.raises(ValueError, match=r"a\.db and rescored\.csv: they give one trial .* different scores"):
        cn.load_results(["a.db", "rescored.csv"])


def reader(request):
    system, task = (message["content"] for message in request["messages"])
    return "42" if ("whole grams" in system) != task.endswith("0.") else "7"


def figures(results, baseline):
    return results.compare(baseline).to_dict("records"), results.interim, results.planned, results.stopped_early


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_interim_export_stays_interim_until_it_is_joined_with_the_rest(suffix):
    whole = make_study(reader, make_suite(30), levels=["minimal", "detailed"], path="s.db").run()
    for name, rows in {"early": 50, "later": 55, "whole": 60}.items():
        getattr(cn.Results(whole.trials[:rows], origin=whole.origins), f"to_{suffix}")(f"{name}.{suffix}")
    run("plums")
    early = cn.load_results(f"early.{suffix}")
    assert "50 of 60" in early.verdict().headline and early.compare("minimal")["decision"][0] == "undecided"
    assert list(early.trials) == list(whole.trials)
    assert cn.load_results([f"early.{suffix}", f"later.{suffix}", "plums.db"]).planned == 64
    for rest in ("s.db", f"whole.{suffix}"):
        assert figures(cn.load_results([f"early.{suffix}", rest]), "minimal") == figures(whole, "minimal")


def test_an_export_keeps_the_planned_looks_for_its_own_trials_only():
    stopped = make_study(reader, make_suite(60), levels=["detailed", "minimal"], early_stop=0.1, path="s.db").run()
    stopped.to_csv("s.csv")
    stopped.to_parquet("s.parquet")
    pd.read_csv("s.csv")[::-1].to_csv("sorted.csv", index=False)
    for files in ("s.csv", "s.parquet", "sorted.csv", ["s.csv", "s.parquet"], ["s.csv", "s.db"]):
        loaded = cn.load_results(files)
        assert loaded.baseline() == "detailed" and figures(loaded, "detailed") == figures(stopped, "detailed")
    assert stopped.stopped_early and "planned looks" in cn.load_results("s.csv").methods()
    pd.read_csv("s.csv")[1:].to_csv("cut.csv", index=False)
    assert "exploratory" in cn.load_results("cut.csv").verdict().headline

    plums = make_suite()
    plums.name = "plums"
    make_study(reader, plums, levels=["detailed", "minimal"], path="plums.db").run().to_csv("plums.csv")
    joins = [cn.load_results([first, second]) for first in ("s.db", "s.csv") for second in ("plums.db", "plums.csv")]
    joins[0].to_csv("joined.csv")
    for joined in (*joins, cn.load_results("joined.csv")):
        (row,) = joined.compare("detailed").itertuples()
        assert (row.tasks, row.exploratory, joined.interim) == (stopped.summary()["tasks"][0] + 2, True, False)


def test_exports_keep_formulas_as_text():
    suite = make_suite()
    suite.tasks[0].id = "=1+1"
    results = make_study(Scripted(), suite).run()
    results.to_csv("t.csv")
    results.to_parquet("t.parquet")
    assert pd.read_csv("t.csv")["task"].tolist() == ["'=1+1", "t1"]
    pd.testing.assert_frame_equal(cn.Results(pd.read_parquet("t.parquet")).summary(), results.summary())


NAMES = strategies.text("=+-@'\t ,;\"\n0.7NAé简", min_size=1, max_size=4)


@hypothesis.settings(max_examples=15)
@hypothesis.given(strategies.lists(NAMES, min_size=1, max_size=8, unique=True))
@hypothesis.example(["007", "7", "NA", "=1", "'=1", "''=1", "'a", "1.0"])
def test_any_text_comes_back_from_csv_and_none_is_a_formula(names):
    results = cn.Results(pd.DataFrame({"task": names, "suite": names, "reason": names, "level": "brief", "score": 0.5, "=x": 1}))  # fmt: skip
    results.to_csv("t.csv")
    cells = pd.read_csv("t.csv", dtype=str, header=None, keep_default_na=False).to_numpy().ravel()
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    columns = ["task", "suite", "reason", "score", "=x"]
    assert cn.load_results("t.csv").trials[columns].to_numpy().tolist() == results.trials[columns].to_numpy().tolist()


def test_an_export_that_a_spreadsheet_saved_again():
    text = "My study;;;\r\n;;;\r\n Task ;LEVEL;Score;Input Tokens\r\n007;Brief;0,5;1250\r\n;;;\r\n7;brief;NA;\r\n"
    Path("T.CSV").write_text(text, "utf-16", newline="")
    trials = cn.load_results("T.CSV").trials[["task", "level", "score", "input_tokens"]]
    assert trials.fillna(-1).to_numpy().tolist() == [["007", "brief", 0.5, 1250], ["7", "brief", -1, -1]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "id,prompt\n1,Hi", "task, level and score"),
        ("t.csv", "task,level,score\n1,brief,1\n2,bri", "row 3: it has 2 cells"),
        ("t.csv", "task,level,score\n1,brief,80", r"t\.csv: Row 2 has the score 80"),
        ("t.csv", "task,level,score,Score\n1,brief,1,0", "two columns named score"),
        ("t.csv", "task,level,score,input_tokens\n1,brief,1,1.250", "1.250 in input_tokens may mean thousands"),
        ("t.parquet", "PAR1", "no whole Parquet file"),
    ],
)
def test_a_bad_export_names_the_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=message):
        cn.load_results(name)


@pytest.mark.parametrize("method", ["to_csv", "to_parquet"])
def test_a_failed_export_leaves_the_old_file_whole(method, monkeypatch):
    def fill_the_disk(frame, path, **options):
        Path(path).write_text("half")
        raise OSError("No space left on device")

    Path("old").write_text("whole")
    monkeypatch.setattr(pd.DataFrame, method, fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        getattr(results_of(brief=[1]), method)("old")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("old", "whole")]


def test_an_export_can_go_to_a_stream():
    results_of(brief=[1]).to_csv(stream := io.StringIO())
    assert "brief" in stream.getvalue()


def report(name, metrics, scores):
    trials = [{"score": score, "token_usage": {"prompt_tokens": 9}, "tool_calls": []} for score in scores]
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps({"metrics": metrics, "task_results": {"t": {"trials": trials}}}))


def test_a_folder_of_corral_reports():
    report("a_brief.json", {"tool_verbosity": "brief"}, [0, 1])
    report("a_full.json", {"Tool Verbosity": "FULL"}, [1])
    Path("config.json").write_text("{}")
    assert cn.load_results(".").summary()[["level", "score", "input_tokens"]].to_numpy().tolist() == [
        ["brief", 0.5, 9],
        ["full", 1, 9],
    ]
    report("b_brief.json", {"tool_verbosity": "brief"}, [0])
    with pytest.warns(UserWarning, match="same level"):
        assert cn.load_results(".").summary()["model"].tolist() == ["a", "a", "b"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("folders", "models"), [(["gpt", "llama"], ["gpt", "llama"]), (["brief", "full"], ["unknown"] * 2)]
)
def test_a_folder_for_each_model_is_not_pooled_but_one_for_each_level_is(folders, models):
    for folder, level in zip(folders, ["brief", "full"], strict=True):
        report(f"{folder}/report.json", {"tool_verbosity": level}, [1])
    assert cn.load_results(".").summary()["model"].tolist() == models
    assert cn.load_results(folders).summary()["model"].tolist() == folders


@pytest.mark.parametrize("method", ["to_csv", "to_parquet"])
def test_an_export_never_replaces_a_study_file(method):
    with pytest.raises(ValueError, match="study file"):
        getattr(run("pears"), method)("pears.db")
    assert len(cn.load_results("pears.db").trials) == 4
