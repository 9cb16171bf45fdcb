"""The conversations that each SDK's log holds. Run as a script, it has Inspect AI write its logs into data/.

Inspect AI is too large for the test environment, so that takes one with `inspect-ai`, `openai` and `aiohttp`.
"""

import json
import re

SYSTEM = "Be brief."
PROMPTS = ["Weigh the pear and the plum.", "Weigh the fig and the date."]


def weigh(item: str) -> str:
    """Weigh something. The scale is in the back of the shop, reads whole grams, and has to be dusted on every Monday.

    Args:
        item: What to weigh.
    """
    return f"The {item} weighs {len(item)} g."


def grocer(request):
    """A model that weighs each item in turn."""
    prompt = next(message["content"] for message in request["messages"] if message["role"] == "user")
    items = re.findall(r"the (\w+)", str(prompt))[sum(message["role"] == "tool" for message in request["messages"]) :]
    if not items:
        return "Done."
    function = {"name": "weigh", "arguments": json.dumps({"item": items[0]})}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": f"call_{items[0]}", "type": "function", "function": function}]}  # fmt: skip


def write_inspects_logs(folder):
    import contextlib
    import functools
    import shutil
    import socket
    import tempfile
    import threading

    import inspect_ai
    from aiohttp import web
    from inspect_ai import dataset, scorer, solver, tool

    from mock_llm import MockLLM

    @tool.tool(name="weigh")
    def scale():
        @functools.wraps(weigh)
        async def execute(item: str) -> str:
            return weigh(item)

        return execute

    llm, listener = MockLLM(), socket.create_server(("127.0.0.1", 0))
    llm.script, url = grocer, f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    serve = functools.partial(web.run_app, llm.app(), sock=listener, print=None, handle_signals=False)
    threading.Thread(target=serve, daemon=True).start()
    samples = [dataset.Sample(prompt, target="Done") for prompt in PROMPTS]
    steps = [solver.system_message(SYSTEM), solver.use_tools(scale()), solver.generate()]
    for kind in ("eval", "json"):
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
        ):  # So that the log names no repository.
            task = inspect_ai.Task(samples, solver=steps, scorer=scorer.includes(), name="grocer")
            options = {"model_base_url": url, "model_args": {"api_key": "none"}, "log_format": kind, "display": "none"}
            (log,) = inspect_ai.eval(task, model="openai-api/mock/m", **options)
            shutil.copy(log.location, folder / f"inspect.{kind}")
    indented = folder / "inspect.json"
    indented.write_text(json.dumps(json.loads(indented.read_text()), separators=(",", ":")) + "\n")  # Half the size.


if __name__ == "__main__":
    from pathlib import Path

    write_inspects_logs(Path(__file__).resolve().parent / "data")
