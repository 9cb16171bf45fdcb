import pytest
from matplotlib import pyplot

import corral_nb as cn

from helpers import Scripted, call, make_study


def edit(path: str, mode: str = "w") -> str:
    """Edit a file."""
    return "ok"


def write(path: str) -> str:
    """Overwrite a file."""
    raise OSError("Read only.")


CASES = {  # Each task's target, the model's reply, and the first cause.
    "right": ("edit('a')", call("edit", path="a"), ""),
    "tool": ("edit('a')", call("write", path="a"), "wrong_tool"),
    "value": ("edit('a')", call("edit", path="b"), "wrong_argument"),
    "value and default": ("edit(path='a', mode='w')", call("edit", path="b"), "wrong_argument"),
    "left out": ("edit(path='a', mode='r')", call("edit", path="a"), "missing_argument"),
    "silent": ("edit('a')", "Done.", "no_call"),
    "needless": ([], call("write", path="a"), "wrong_tool"),
    "rightly silent": ([], "Done.", ""),
    "second of two": ("[edit('a'), edit('b')]", f"[{call('write', path='b')}, {call('edit', path='a')}]", "wrong_tool"),
}


@pytest.fixture
def results():
    tasks = [cn.Task(name, name, target=target, metadata={"tool": "edit"}) for name, (target, _, _) in CASES.items()]
    suite = cn.Suite("files", tools=[edit, write], tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    return make_study(lambda request: CASES[request["messages"][-1]["content"]][1], suite, path="s.db").run()


def test_failures_tell_a_wrong_tool_from_a_wrong_or_missing_argument(results):
    assert results.first_causes.tolist() == [cause for _, _, cause in CASES.values()]
    assert results.failures()[["kind", "trials", "times"]].to_numpy().tolist() == [
        ["missing_argument", 1, 1], ["no_call", 1, 1], ["wrong_argument", 2, 2], ["wrong_tool", 3, 3],
    ]  # fmt: skip


def test_the_confusion_pairs_each_expected_call_with_what_was_called(results):
    assert results.confusion()[["expected", "called", "trials"]].to_numpy().tolist() == [
        ["(no call)", "(no call)", 1], ["(no call)", "write", 1],
        ["edit", "(no call)", 1], ["edit", "edit", 5], ["edit", "write", 2],
    ]  # fmt: skip
    ax = cn.plot.confusion(results)
    assert ax.get_yticklabels()[0].get_text() == "edit → write" and [text.get_text() for text in ax.texts] == list(
        "211"
    )
    pyplot.close("all")
    assert results.calls[["task", "tool", "metadata_tool"]].iloc[1].tolist() == ["tool", "write", "edit"]


def test_calls_have_their_step_and_error_in_each_level_that_shares_the_trial():
    suite = cn.Suite(
        "files", tools=[edit, write], tasks=[cn.Task("t", "Edit a.", target="ok")], scorer=cn.scorers.exact
    )
    replies = [call("write", path="a"), call("edit", path="a"), "ok"]
    results = make_study(lambda request: replies[len(request["messages"]) // 2 - 1], suite, levels=["brief", "full"]).run()  # fmt: skip
    assert results.calls[["step", "tool", "arguments", "error"]].fillna("").to_numpy().tolist() == 2 * [
        [1, "write", {"path": "a"}, "tool_error"],
        [2, "edit", {"path": "a"}, ""],
    ]
    with pytest.raises(ValueError, match="No task's target is a call"):
        results.confusion()


def test_an_export_has_no_calls_and_says_so(results):
    make_study(Scripted()).run().to_csv("other.csv")
    joined = cn.load_results(["s.db", "other.csv"])
    assert "wrong_tool" in set(joined.failures()["kind"])
    with pytest.raises(ValueError, match="from an export"):
        joined.confusion()


def test_the_verdict_counts_the_tasks_that_need_a_hidden_tool():
    tasks = [cn.Task(number, f"Task {number}", target=f"{tool}('a')") for number, tool in enumerate(["edit", "write", "write"])]  # fmt: skip
    suite = cn.Suite("files", tools=[edit, write], tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    levels = [cn.Variant("full", hide=["write"], name="lean"), "full"]
    results = make_study(Scripted(call("edit", path="a")), suite, levels=levels).run()
    assert "Tasks that need a hidden tool still count: 2 tasks at lean." in results.verdict().detail
    assert results.confusion().query("expected == 'write'")["trials"].tolist() == [2, 2]
