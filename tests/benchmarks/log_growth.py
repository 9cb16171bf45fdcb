"""How the CPU time of reading a log grows with its length: 20,000 lines against 2,000.

python tests/benchmarks/log_growth.py
"""

import json
import tempfile
import time
from pathlib import Path

import corral_nb as cn

GREETING = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]


def one_greeting(number):
    function = {"name": "track", "arguments": json.dumps({"order": number})}
    reply = {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]}
    return {"messages": [*GREETING, {"role": "user", "content": f"Where is order {number}?"}, reply]}


def one_chain(number):
    result = {"type": "function_call_output", "call_id": f"c{number - 1}", "output": "Sent."}
    request = {"input": [result], "previous_response_id": f"r{number - 1}"} if number else {"input": GREETING[:1]}
    call = {"type": "function_call", "call_id": f"c{number}", "name": "track", "arguments": f'{{"order": {number}}}'}
    return {"request": request, "response": {"id": f"r{number}", "output": [call]}}


def seconds(row, lines):
    """The least of three."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.jsonl")
        path.write_text("".join(json.dumps(row(number)) + "\n" for number in range(lines)))
        times = []
        for _ in range(3):
            started = time.process_time()
            assert len(cn.read_traces(path)) == lines
            times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    for row in (one_greeting, one_chain):
        short, long = seconds(row, 2_000), seconds(row, 20_000)
        print(f"{row.__name__}: {short:.2f} s and {long:.2f} s of CPU, {long / short:.1f} times", flush=True)
