"""The CPU of an MCP call in a trial, against one through the bare SDK: python tests/benchmarks/mcp_calls.py

Both call the same read-only server over stdio, in turns. Only this process's CPU is counted.
"""

import asyncio
import statistics
import sys
import time
from pathlib import Path

import mcp

import corral_nb as cn
from corral_nb.suites.session import Session
from corral_nb.suites.task import Call

COMMAND = [sys.executable, str(Path(__file__).parents[1] / "mock_mcp.py")]
CALLS, ROUNDS = 500, 9


async def cpu_of(call):
    start = time.process_time()
    for _ in range(CALLS):
        await call()
    return (time.process_time() - start) / CALLS


async def main(tools):
    suite = cn.Suite("calls", tools=tools, tasks=[cn.Task("t", "Look.")], scorer=cn.scorers.exact)
    session = Session(suite, suite.tasks[0], tools, timeout=60)
    await session.open()
    assert (await session.call(Call("look", {}))).text == "42"
    server = mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:])
    async with mcp.Client(server, mode="legacy") as client:
        rounds = [
            (await cpu_of(lambda: client.call_tool("look", {})), await cpu_of(lambda: session.call(Call("look", {}))))
            for _ in range(ROUNDS)
        ]
    await session.close()
    bare, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"bare SDK {bare * 1e6:.0f} µs, in a trial {ours * 1e6:.0f} µs: {ours / bare:.2f}x (target: at most 1.5x)")


if __name__ == "__main__":
    asyncio.run(main(cn.mcp_tools(COMMAND)[:1]))
