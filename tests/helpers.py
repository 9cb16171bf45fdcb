import asyncio
import contextlib
import json
import threading
import time
from pathlib import Path

from aiohttp import web

import corral_nb as cn

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parent.parent


def weigh(item: str, unit: str = "g") -> str:
    """Weigh something.

    [BRIEF] Puts an item on the scale. [/BRIEF]
    [DETAILED] The scale reads whole grams. [/DETAILED]
    [EXAMPLES] weigh("plum") [/EXAMPLES]

    Args:
        item: [ARGS_BRIEF] What to weigh. [/ARGS_BRIEF]
        unit: [ARGS_BRIEF] The unit. [/ARGS_BRIEF]
    """
    return "42"


def make_suite(tasks=2, **options):
    listed = [cn.Task(f"t{index}", f"Weigh pear {index}.", target="42") for index in range(tasks)]
    return cn.Suite("pears", **{"tools": [weigh], "tasks": listed, "scorer": cn.scorers.contains, **options})


def make_study(model, suite=None, **options):
    return cn.Study(suite or make_suite(), [model], **{"levels": ["brief"], "repeats": 1, "path": None, **options})


class Scripted:
    """A model that gives these replies in turn within each trial, and keeps the requests."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies or ["42"]), []

    def __call__(self, request):
        self.requests.append(request)
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        return self.replies[min(turn, len(self.replies) - 1)]


def call(name, /, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


@contextlib.contextmanager
def serving(app):
    """Serve an aiohttp app on a free loopback port, and give its address."""
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
