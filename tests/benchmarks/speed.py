"""Speed and size, as ratios in one run. From tests/: python -m benchmarks.speed [PART...]

The part `cpu` needs `pip install inspect-ai openai`. Run it on a quiet machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings

import corral_nb as cn

from benchmarks.workload import in_new_process, look_up, mock_server


def measure(name, trials, latency=0.05, route="endpoint"):
    with mock_server() as url, tempfile.TemporaryDirectory() as folder:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        output, errors = in_new_process("contestants", name, route, url, latency, trials, folder, **pipes).communicate()
    assert output, errors[-3000:]
    return json.loads(output.splitlines()[-1])


def report(what, ours, other, unit):
    print(f"{what}: {ours:,.2f} against {other:,.2f} {unit}, ratio {ours / other:.3f}", flush=True)


def cpu(trials=300):
    """Each contestant's median of three rounds."""
    contestants = [
        ("inspect_ai", "endpoint"),
        ("bare_litellm", "openai"),
        ("ours", "endpoint"),
        ("ours", "openai"),
        ("own_agent", "endpoint"),
    ]
    rounds = [[measure(name, trials, route=route) for name, route in contestants] for _ in range(3)]
    runs = [sorted(each, key=lambda run: run["cpu"])[1] for each in zip(*rounds, strict=True)]
    peer, bare, endpoint, litellm, own_agent = (1000 * run["cpu"] / trials for run in runs)
    report("CPU a trial on an endpoint, against Inspect AI", endpoint, peer, "ms")
    report("CPU a trial through litellm, against Inspect AI", litellm, peer, "ms")
    report("CPU a trial through litellm, against a bare litellm loop", litellm, bare, "ms")
    report("Our CPU a trial with a user's agent, against our own loop", own_agent, endpoint, "ms")
    report("File a trial, against Inspect AI", runs[2]["bytes"] / trials, runs[0]["bytes"] / trials, "bytes")
    for second_run in ("cpu of a replay", "cpu with replay=False"):
        report(f"A trial's {second_run}, against its first run", 1000 * runs[2][second_run] / trials, endpoint, "ms")


def wall():
    report(
        "2,000 trials at 500 ms, against the latency alone", measure("ours", 2000, 0.5)["wall"], 0.5 * 6000 / 64, "s"
    )


def imports():
    def seconds(code):
        environment = {**os.environ, "LITELLM_OFFLINE_MODE": "true"}
        return min(
            timeit.repeat(
                lambda: subprocess.run([sys.executable, "-c", code], env=environment, check=True), number=1, repeat=2
            )
        )

    ours = "import corral_nb as cn\ndef f(x: int):\n    'Doc.'\ncn.tool(f).render('brief')"
    report("Import and render, against importing litellm", seconds(ours), seconds("import litellm"), "s")


def scale():
    small, large = measure("scale", 10_000), measure("scale", 100_000)
    for name in small:
        report(f"100,000 trials against 10,000, {name}", large[name], small[name], "")


def parsing():
    """The worst growth over replies made to be slow. A linear parser gives about 10."""
    pieces = [
        '{"a":',
        "{a: ",
        '{"',
        "<thought>",
        "<think>",
        "<tool>",
        "]]>",
        "`",
        "{'a': 1,}",
        " ",
        "\\",
        "&#",
        "<action>",
        "<a>",
    ]
    starts = [
        "",
        '{"name": "look_up", "arguments": {"query": "',
        "<tool><request>look_up</request><query>",
        "<tool><request>look_up</request><query><![CDATA[",
    ]
    tools = [cn.tool(look_up)]

    def seconds(text, format):
        return min(timeit.repeat(lambda: cn.parse_reply(text, tools, format), number=1, repeat=3))

    pairs = [
        [seconds(start + piece * (size // len(piece)), format) for size in (200_000, 20_000)]
        for piece in pieces for start in starts for format in ("json", "react", "xml")
    ]  # fmt: skip
    large, small = max((pair for pair in pairs if pair[0] > 0.002), key=lambda pair: pair[0] / pair[1])
    report("Parsing 200 kB against 20 kB, worst case", 1000 * large, 1000 * small, "ms")


def shared_tokens(first, second):
    return next((index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))


def local():
    """Perfect reuse evaluates each distinct prefix once: the size of the trie of all prompts."""
    model = cn.Model("local/HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=4)
    results = cn.Study(cn.load_suite("instruments").sample(20), model, repeats=2, path=None).start().wait()
    server, prompts = model.backend.server(), []
    for key in results.trials["key"]:
        prompt = server.ask("/apply-template", {"messages": results.transcript(key)[:2]})["prompt"]
        prompts.append(server.ask("/tokenize", {"content": prompt})["tokens"])
    prompts.sort()
    needed = sum(
        len(prompt) - shared_tokens(before, prompt) for before, prompt in zip([[], *prompts], prompts, strict=False)
    )
    report("Prompt tokens evaluated, against perfect reuse", server.evaluated_tokens, needed, "tokens")


def cluster():
    from distributed import Client

    def simulate() -> int:
        """Keeps a core busy."""
        return sum(index * index for index in range(10_000_000))

    def model(request):
        return "42" if len(request["messages"]) > 2 else '{"name": "simulate", "arguments": {}}'

    suite = cn.Suite(
        "heavy", tools=[simulate], tasks=[cn.Task(index, "Go.") for index in range(20)], scorer=lambda attempt: 1
    )
    seconds = []
    for workers in (2, 1):
        with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
            study = cn.Study(suite, model, levels="brief", repeats=1, path=None, executor=client)
            study.replace(suite=suite.sample(2), seed=1).start().wait()
            start = time.perf_counter()
            assert study.start().wait().trials["score"].sum() == 20
            seconds.append(time.perf_counter() - start)
    report("A CPU-bound tool on two workers, against one", *seconds, "s")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "cn.lint")
    for part in sys.argv[1:] or ["cpu", "wall", "imports", "scale", "parsing", "local", "cluster"]:
        globals()[part]()
