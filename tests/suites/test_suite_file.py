"""A suite file's tools work as they would in a script."""

import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import corral_nb as cn

from helpers import Scripted, call, make_study

SUITE = (
    "\nimport corral_nb as cn\nsuite = cn.Suite('s', tools=[look], tasks=[cn.Task(1, 'Go.')], scorer=lambda attempt: 1)"
)
LATE_IMPORT = "def look():\n    import pear_weights\n    return pear_weights.PEAR"


def load(folder, source, weight=42):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "pear_weights.py").write_text(f"PEAR = {weight}")
    Path(folder, "pear_suite.py").write_text(source + SUITE)
    return cn.load_suite(f"{folder}/pear_suite.py")


def result_in_a_study(suite):
    model = Scripted(call("look"), "Done.")
    make_study(model, suite).run()
    return model.requests[-1]["messages"][-1]["content"]


def test_a_sibling_that_a_tool_imports_is_read_again_after_an_edit():
    assert [load("mine", LATE_IMPORT, weight).tools[0]() for weight in (41, 42)] == [41, 42]


def test_two_folders_keep_their_own_siblings_of_one_name():
    first, second = load("first", LATE_IMPORT, 41), load("second", LATE_IMPORT, 42)
    assert "42" in result_in_a_study(second) and "41" in result_in_a_study(first) and "42" in result_in_a_study(second)


def test_a_tool_can_use_a_process_pool_whose_workers_start_afresh():
    source = (
        "import multiprocessing\ndef work(): return 42\n"
        "def look():\n    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return pool.apply_async(work).get(60)"
    )
    assert load("mine", source).tools[0]() == 42


def test_a_tool_reaches_a_worker_that_lacks_the_file():
    sent = cloudpickle.dumps(load("mine", "def work(): return 42\ndef look(): return work()").tools[0].function)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
    assert subprocess.check_output([sys.executable, "-c", code], input=sent).strip() == b"42"


def test_a_file_named_as_another_module_does_not_replace_it():
    Path("json.py").write_text("def look(): pass" + SUITE)
    assert cn.load_suite("json.py").name == "s" and hasattr(sys.modules["json"], "dumps")


def test_a_file_that_exits_is_an_error():
    with pytest.raises(ValueError, match=r"sys.exit\(0\)"):
        load("mine", "raise SystemExit(0)")


@pytest.mark.parametrize(("ids", "chosen"), [("12", ["12"]), (12, ["12"]), ([2, 3], ["2", "3"]), (["1"], ["1"])])
def test_select_takes_ids_as_a_task_does(ids, chosen):
    suite = cn.Suite("s", tasks=[cn.Task(number, f"Q{number}") for number in range(15)], scorer=cn.scorers.exact)
    assert [task.id for task in suite.select(ids).tasks] == chosen
