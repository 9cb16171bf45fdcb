"""One contestant of the speed benchmark, in a process of its own. Prints its figures as JSON."""

import asyncio
import json
import os
import resource
import sqlite3
import sys
import time
from pathlib import Path

from benchmarks.workload import ARGUMENTS, DESCRIPTION, look_up, messages, study

os.environ["LITELLM_OFFLINE_MODE"] = "true"


def clock():
    return time.process_time(), time.perf_counter()


def since(start):
    return {"cpu": time.process_time() - start[0], "wall": time.perf_counter() - start[1]}


def ours(route, url, latency, trials, folder):
    import corral_nb as cn

    model = cn.Model(f"{route}/mock@latency={latency}", api_base=url, api_key="k")
    repr(study(model, 2, path=None).run())  # Imports and first connections are not the cost of a trial.
    work, start = study(model, trials, path=folder / "study.db"), clock()
    results = work.run()
    figures = since(start)
    assert results.trials["steps"].tolist() == [3] * trials
    figures["bytes"] = (folder / "study.db").stat().st_size
    for name, replay in [("cpu of a replay", None), ("cpu with replay=False", False)]:
        again, start = work.replace(replay=replay), clock()
        results = again.run()
        figures[name] = since(start)["cpu"]
        assert len(results.trials) == trials and len(results.plans()) == 1
    return figures


def own_agent(route, url, latency, trials, folder):
    """The same work by a user's agent. Its own CPU, which is all on its loop's thread, is left out."""
    import aiohttp

    import corral_nb as cn
    from corral_nb.background import background_loop, wait_for

    async def make_client():
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def thread_time():
        return time.thread_time()

    loop = background_loop("agents")
    client = wait_for(make_client(), loop=loop)
    tools = [{"type": "function", "function": cn.tool(look_up, name=f"tool_{n}").schema("full")} for n in range(6)]

    async def agent(trial):
        history, headers = trial.messages, {"Authorization": f"Bearer {trial.api_key}"}
        while True:
            body = {"model": "any", "messages": history, "tools": tools}
            async with client.post(f"{trial.base_url}/chat/completions", json=body, headers=headers) as response:
                history.append(message := (await response.json())["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                result = await look_up(**json.loads(call["function"]["arguments"]))
                history.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    model = cn.Model(f"{route}/mock@latency={latency}", api_base=url, api_key="k")
    repr(study(model, 2, path=None, agent=agent).run())
    work, agents_start, start = (
        study(model, trials, path=folder / "study.db", agent=agent),
        wait_for(thread_time(), loop=loop),
        clock(),
    )
    results = work.run()
    figures = since(start)
    assert results.trials["steps"].tolist() == [3] * trials
    return {**figures, "cpu": figures["cpu"] - (wait_for(thread_time(), loop=loop) - agents_start)}


def scale(route, url, latency, trials, folder):
    """A thousand tasks of one request each, and more repeats for more trials."""
    import corral_nb as cn

    model = cn.Model("endpoint/mock", api_base=url)
    repr(study(model, 2, path=None).run())
    work, seconds = study(model, 1000, formats="json", repeats=trials // 1000, path=folder / "study.db"), {}
    phases = {"run": work.run, "resume": work.run, "load and summary": lambda: cn.load_results(work.path).summary()}
    for name, phase in phases.items():
        start = clock()
        phase()
        seconds[name] = since(start)["wall"]
        seconds.setdefault("peak MB of the run", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return seconds


def bare_litellm(route, url, latency, trials, folder):
    import litellm

    properties = {
        name: {"type": kind, "description": ARGUMENTS[name]} for name, kind in [("query", "string"), ("n", "integer")]
    }
    function = {
        "description": DESCRIPTION,
        "parameters": {"type": "object", "properties": properties, "required": list(properties)},
    }
    tools = [{"type": "function", "function": {"name": f"tool_{index}", **function}} for index in range(6)]
    db = sqlite3.connect(folder / "bare.db")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE trials (transcript)")

    async def trial(index, room):
        async with room:
            history = messages(index)
            while True:
                reply = await litellm.acompletion(
                    f"openai/mock@latency={latency}", history, tools=tools, api_base=url, api_key="k"
                )
                history.append(message := reply.choices[0].message.model_dump())
                if not message["tool_calls"]:
                    break
                for call in message["tool_calls"]:
                    result = await look_up(**json.loads(call["function"]["arguments"]))
                    history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            with db:
                db.execute("INSERT INTO trials VALUES (?)", [json.dumps(history)])

    async def run():
        room = asyncio.Semaphore(64)
        await asyncio.gather(trial(0, room), trial(1, room))
        start = clock()
        await asyncio.gather(*(trial(index, room) for index in range(trials)))
        return since(start)

    return asyncio.run(run())


def inspect_ai(route, url, latency, trials, folder):
    """With its lighter logging, and timed from its first sample."""
    import inspect_ai as peer
    from inspect_ai import dataset, model, scorer, solver, tool

    starts = []

    @solver.solver
    def start_clock():
        async def solve(state, generate):
            starts.append(clock())
            return state

        return solve

    def make_tool(index):
        async def execute(query: str, n: int) -> str:
            return await look_up(query, n)

        return tool.ToolDef(execute, name=f"tool_{index}", description=DESCRIPTION, parameters=ARGUMENTS).as_tool()

    kinds = (model.ChatMessageSystem, model.ChatMessageUser)
    prompts = [
        [kind(content=each["content"]) for kind, each in zip(kinds, messages(index), strict=True)]
        for index in range(trials)
    ]
    steps = [start_clock(), solver.use_tools([make_tool(index) for index in range(6)]), solver.generate()]
    task = peer.Task(
        [dataset.Sample(prompt, target="42") for prompt in prompts], solver=steps, scorer=scorer.includes()
    )
    chosen = model.get_model(f"openai-api/mock/mock@latency={latency}", base_url=url, api_key="k", stream=False)
    light = {"log_realtime": False, "ctl_server": False, "log_buffer": trials, "display": "none"}
    (log,) = peer.eval(task, model=chosen, max_connections=64, log_dir=str(folder), **light)
    assert log.status == "success"
    return {**since(starts[0]), "bytes": Path(log.location).stat().st_size}


if __name__ == "__main__":
    name, route, url, latency, trials, folder = sys.argv[1:]
    print(json.dumps(globals()[name](route, url, latency, int(trials), Path(folder))))
