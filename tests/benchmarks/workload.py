"""The work that the speed benchmarks share: three requests, two tool calls, six tools and a 6 kB prompt."""

import contextlib
import subprocess
import sys
from pathlib import Path

PROMPT = ("You are a careful chemist. Use the tools to work out the answer. " * 93)[:6000]
DESCRIPTION = "Look up a property of a compound and return it as text."
ARGUMENTS = {"query": "The compound to look up.", "n": "How many results to return."}


async def look_up(query: str, n: int) -> str:
    return f"result for {query}: {n}"


look_up.__doc__ = f"{DESCRIPTION}\n\nArgs:\n" + "".join(f"    {name}: {text}\n" for name, text in ARGUMENTS.items())


def messages(index):
    return [{"role": "system", "content": PROMPT}, {"role": "user", "content": f"Task {index}: what is the answer?"}]


def study(model, tasks, **options):
    import corral_nb as cn

    # The scores differ from task to task, so that a trial stored under the wrong key would show.
    suite = cn.Suite(
        "benchmark",
        tools=[cn.tool(look_up, name=f"tool_{index}") for index in range(6)],
        tasks=[cn.Task(str(index), messages(index), target="42" if index % 3 else "7") for index in range(tasks)],
        scorer=cn.scorers.contains,
    )
    return cn.Study(
        suite, model, **{"levels": "brief", "formats": "native", "repeats": 1, "concurrency": 64, **options}
    )


@contextlib.contextmanager
def mock_server():
    command = [sys.executable, Path(__file__).parent.parent / "mock_llm.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def in_new_process(module, *arguments, **options):
    """Start `python -m benchmarks.<module>`."""
    command = [sys.executable, "-W", "ignore", "-m", f"benchmarks.{module}", *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parent.parent, text=True, **options)
