"""The memory and CPU of reading a log, at its own size and at ten times that, as conversations and as requests.

python tests/benchmarks/logs.py gpt-4o-airline.json tools.json

The log is historical_trajectories/gpt-4o-airline.json of sierra-research/tau-bench, and tools.json lists what
`get_info()` gives for each of its airline tools.
"""

import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import corral_nb as cn


def copies(rows, times):
    """Each with its own texts and ids, so that no message is shared."""
    for copy in range(times):
        for row in rows:
            messages = json.loads(json.dumps(row["traj"]).replace('"call_', f'"call_{copy}'))
            yield [
                {**message, "content": message["content"] and f"{copy} {message['content']}"} for message in messages
            ]


def as_conversation(messages, tools):
    yield {"messages": messages, "tools": tools}


def as_requests(messages, tools):
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            request = {"messages": messages[:position], "tools": tools}
            yield {"request": request, "response": {"choices": [{"message": message}]}}


def measure(path):
    started = time.process_time()
    cn.read_traces(path)
    seconds = time.process_time() - started
    tracemalloc.start()
    tasks = cn.read_traces(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    groups = len({task.group for task in tasks})
    sizes = f"file {path.stat().st_size / 1e6:.0f} MB, peak {peak / 1e6:.1f} MB"
    return f"{len(tasks):,} tasks in {groups:,} groups, {sizes}, {seconds:.1f} s of CPU"


if __name__ == "__main__":
    rows, tools = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:3])
    for shape in (as_conversation, as_requests):
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "log.jsonl")
                with path.open("w") as file:
                    for messages in copies(rows, times):
                        file.writelines(json.dumps(row) + "\n" for row in shape(messages, tools))
                print(f"{shape.__name__} x{times}: {measure(path)}", flush=True)
