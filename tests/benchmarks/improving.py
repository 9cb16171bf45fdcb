"""Does `cn.improve` adopt only what it should? From tests/: python -m benchmarks.improving [RUNS]

The agents and writers are scripted. An agent's luck is a hash of all that it reads, so any edit draws it anew.
"""

import contextlib
import io
import json
import random
import re
import sys

import numpy as np

from corral_nb import Study, Suite, Task, Tool, scorers
from corral_nb.improving.improve import improve
from corral_nb.improving.sealed import tail_of
from corral_nb.results.stats import Paired


def quiet_improve(agent, tools, tasks, **options):
    suite = Suite("simulated", tools=tools, tasks=tasks, scorer=scorers.expected_calls, mode="first_reply")
    with contextlib.redirect_stderr(io.StringIO()):
        return improve(Study(suite, agent, levels="full", repeats=1, path=None), **options)


def make_tool(name, description):
    return Tool.from_schema({"name": name, "description": description, "properties": {"x": {"type": "integer"}}})


def make_tasks(names, count, run):
    chosen = [names[index % len(names)] for index in range(count)]
    return [Task(n, f"Call {name} with {n} in run {run}.", target=f"{name}({n})") for n, name in enumerate(chosen)]


def reply(task, is_right):
    name, x = re.match(r"Call (\w+) with (\d+)", task).groups()
    return json.dumps({"name": name, "arguments": {"x": int(x) if is_right else -1}})


def coin_tosser(request):
    system, task = (message["content"] for message in request["messages"])
    return reply(task, random.Random(system + task).random() < 0.5)


def useless_writer(request):
    return f"Take care, as notice N{random.Random(str(request)).randrange(10_000)} says."


def ever_adopted(rng, tasks, tries):
    """Useless winners, tested one after another against one start. Only the sealed test is simulated."""
    chance = rng.beta(2, 2, tasks)
    start, *winners = (rng.random((tries + 1, tasks)) < chance).astype(float)
    return any(Paired.of(each - start).bound(tail_of(number)) > 0 for number, each in enumerate(winners, 1))


def main(runs):
    rng = np.random.default_rng(0)
    for tries in (1, 10):
        rate = np.mean([ever_adopted(rng, 50, tries) for _ in range(50 * runs)])
        print(f"{tries} useless winner(s) on 50 sealed tasks: one is adopted in {rate:.1%} of {50 * runs}", flush=True)
    tool, tested, adopted = make_tool("mix", "Mix it."), 0, 0
    for run in range(runs):
        found = quiet_improve(coin_tosser, [tool], make_tasks(["mix"], 40, run), writer=useless_writer)
        tested, adopted = tested + (len(found.results.trials) > 0), adopted + (found.decision == "adopt")
    print(f"A useless writer, in {runs} runs: {tested} reach the sealed test, and {adopted} are adopted.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
