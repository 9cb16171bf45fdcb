"""Serve a suite over Corral's protocol, as its later generation does."""

from __future__ import annotations

import asyncio
import datetime
import itertools
import json
import re
import signal
import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from corral_nb.agent.formats.coerce import make_call
from corral_nb.agent.formats.reply import Unreadable
from corral_nb.background import wait_for
from corral_nb.credentials import redact
from corral_nb.integrations.corral.router import is_loopback
from corral_nb.integrations.corral.suite import RemoteSuite
from corral_nb.study.grader import Grader
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.suites.session import Observation, ScorerFault, Session
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Task
from corral_nb.suites.transcript import step_messages
from corral_nb.tools.levels import ToolVerbosity
from corral_nb.tools.outage import Outage

TOOL_TIMEOUT_SECONDS = 120
_STATUSES = {None: "success", "unknown_tool": "invalid_tool", "bad_arguments": "invalid_args"}


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass
class _Trial:
    """`lock` keeps a trial's requests in turn, so that a surrender waits for a call under way."""

    task: Task
    id: str
    session: Session | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)
    ending: dict[str, Any] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def state(self) -> dict[str, Any]:
        errors = Counter(call["status"] for call in self.calls if call["status"] != "success")
        statistics = {
            "total_calls": len(self.calls),
            "successful_calls": len(self.calls) - errors.total(),
            "failed_calls": errors.total(),
            "tools_used": sorted({call["tool_name"] for call in self.calls}),
            "error_types": errors,
            "tool_calls": self.calls,
        }
        ending = {"score": None, "submitted_answer": None, "surrendered": False, **self.ending}
        return {
            "task_id": self.task.id,
            "trial_id": self.id,
            "is_attempted": bool(self.ending),
            **ending,
            "tool_statistics": statistics,
        }

    def transcript(self, answer: str | None) -> list[dict[str, Any]]:
        """As far as a server knows it: the calls, their results and the answer."""
        steps = [_step(None, [call]) for call in self.calls]
        return [*self.task.messages, *step_messages([*steps, _step(answer, [])])]

    async def close(self) -> None:
        session, self.session = self.session, None
        if session:
            await session.close()


def _step(text: str | None, records: list[dict[str, Any]]) -> dict[str, Any]:
    kinds = {status: kind for kind, status in _STATUSES.items()}
    calls = [
        {
            "name": record["tool_name"],
            "arguments": record["arguments"],
            "observation": record["result"] if record["status"] == "success" else f"Error: {record['error_message']}",
            "error": kinds.get(record["status"], "tool_error"),
        }
        for record in records
    ]
    return {"reply": {"role": "assistant", "content": text}, "calls": calls, "repairs": [], "error": None}


class SuiteServer:
    def __init__(self, suite: Suite) -> None:
        if isinstance(suite, RemoteSuite):
            raise ValueError(f"{suite.name} is a server already. Give a bundled suite or a .py file.")
        suite.check_runnable()
        self.suite, self.tasks = suite, {task.id: task for task in suite.tasks}
        self.numbers: defaultdict[str, Any] = defaultdict(itertools.count)
        self.live = {task.id: self.new_trial(task) for task in suite.tasks}
        self.beside: dict[str, _Trial] = {}
        self.archive: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self.room = asyncio.Semaphore(suite.max_concurrency or sys.maxsize)

    def app(self, host: str = "127.0.0.1") -> web.Application:
        middlewares = [_as_json, _only_for_loopback] if is_loopback(host) else [_as_json]
        app = web.Application(middlewares=middlewares, client_max_size=16 * 1024 * 1024)
        shared = {
            "GET prompt": self.prompt, "GET guide": self.guide, "GET tools/guide": self.tools_guide,
            "GET tools": self.tools, "GET status": self.status, "POST tools/execute": self.execute,
            "POST configure": self.configure, "POST submit": self.submit, "POST surrender": self.surrender,
        }  # fmt: skip
        routes: dict[str, Any] = {
            "GET /tasks": self.task_ids,
            "GET /dependency_chain": self.dependency_chain,
            "GET /tasks/{task}/last_score": self.last_score,
            "GET /tasks/{task}/trials/{number}": self.archived,
            "POST /tasks/{task}/trials": self.open_trial,
            "DELETE /trials/{trial}": self.close_trial,
        }
        for prefix in (" /tasks/{task}/", " /trials/{trial}/"):
            routes |= {route.replace(" ", prefix): handler for route, handler in shared.items()}
        for route, handler in routes.items():
            method, path = route.split()
            app.router.add_route(method, path, handler)
        app.cleanup_ctx.append(self.lifetime)
        return app

    def new_trial(self, task: Task) -> _Trial:
        return _Trial(task, str(next(self.numbers[task.id])))

    def find(self, request: web.Request) -> _Trial:
        kind, trials = ("trial", self.beside) if "trial" in request.match_info else ("task", self.live)
        if (name := request.match_info[kind]) not in trials:
            raise _Refusal(404, f"No {kind} {name!r}.")
        return trials[name]

    async def session(self, trial: _Trial) -> Session:
        if trial.ending:
            raise _Refusal(409, "This trial has ended. Open another.")
        if trial.session is None:
            trial.session = Session(self.suite, trial.task, self.suite.tools_for(trial.task), TOOL_TIMEOUT_SECONDS)
            try:
                await trial.session.open()
            except Outage:
                await trial.close()
                raise
        return trial.session

    async def task_ids(self, request: web.Request) -> Any:
        return list(self.tasks)

    async def dependency_chain(self, request: web.Request) -> Any:
        return {"dependency_chain": False}

    async def prompt(self, request: web.Request) -> Any:
        contents = [message["content"] for message in self.find(request).task.messages]
        return {"prompt": contents[0] if len(contents) == 1 else "\n\n".join(map(str, contents))}

    async def guide(self, request: web.Request) -> Any:
        prompt, tools = await self.prompt(request), await self.tools_guide(request)
        return {"prompt": f"Task: {prompt['prompt']}\n\n{tools['prompt']}"}

    async def tools_guide(self, request: web.Request) -> Any:
        tools, level = self.suite.tools_for(self.find(request).task), _level(request)
        return {"prompt": "Available Tools:\n" + "\n\n".join(tool.render(level) for tool in tools)}

    async def tools(self, request: web.Request) -> Any:
        tools, level = self.suite.tools_for(self.find(request).task), _level(request)
        return {"tools": [{"type": "function", "function": tool.schema(level)} for tool in tools]}

    async def status(self, request: web.Request) -> Any:
        return self.find(request).state()

    async def configure(self, request: web.Request) -> Any:
        async with (trial := self.find(request)).lock:
            await self.session(trial)
        return {"status": "configured", "task_id": trial.task.id, "trial_id": trial.id}

    async def execute(self, request: web.Request) -> Any:
        body, trial, started = await _body(request, "tool_name"), self.find(request), time.monotonic()
        async with trial.lock, self.room:
            session = await self.session(trial)
            call = make_call(body["tool_name"], body.get("arguments"), session.tools, [])
            if self.suite.mode == "agent" or call.name in self.suite.lookups:
                outcome = await session.call(call)
            else:
                outcome = session.vet(call) or Observation("The call is recorded. Submit when you have made them all.")
            record = {
                "tool_name": call.name,
                "arguments": call.arguments,
                "result": None if outcome.error else outcome.text,
                "status": _STATUSES.get(outcome.error, "execution_error"),
                "error_message": outcome.text.removeprefix("Error: ") if outcome.error else None,
                "duration": time.monotonic() - started,
                "timestamp": datetime.datetime.now(datetime.UTC).isoformat(),
            }
            trial.calls.append(record)
        return {"result": record}

    async def submit(self, request: web.Request) -> Any:
        return await self.end(request, (await _body(request, "answer"))["answer"])

    async def surrender(self, request: web.Request) -> Any:
        return await self.end(request, None)

    async def end(self, request: web.Request, answer: str | None) -> Any:
        async with (trial := self.find(request)).lock:
            score = 0.0
            if answer is not None or trial.ending:
                session = await self.session(trial)
                grader = Grader(ReplyCache(), uuid.uuid4().hex, TOOL_TIMEOUT_SECONDS)
                score, _ = await session.score(answer or "", trial.transcript(answer), grader.consult)
            trial.ending = {"score": score, "submitted_answer": answer, "surrendered": answer is None}
            self.archive[trial.task.id][trial.id] = trial.state()
            if "task" in request.match_info:
                self.live[trial.task.id] = self.new_trial(trial.task)
            await trial.close()
        following = self.live[trial.task.id].id
        return {"score": score, "trial_id": following, "surrendered": answer is None, "state": trial.state()}

    async def last_score(self, request: web.Request) -> Any:
        if not (states := list(self.archive[self.find(request).task.id].values())):
            raise _Refusal(404, "No trial of this task has ended.")
        return {key: states[-1][key] for key in ("task_id", "trial_id", "score")}

    async def archived(self, request: web.Request) -> Any:
        if not (state := self.archive[self.find(request).task.id].get(request.match_info["number"])):
            raise _Refusal(404, "No such trial of this task has ended.")
        return {"trial_state": state}

    async def open_trial(self, request: web.Request) -> Any:
        task, name = self.find(request).task, f"tr_{uuid.uuid4().hex}"
        self.beside[name] = self.new_trial(task)
        return {"trial_runtime_id": name, "task_id": task.id, "workspace": None, "mcp_url": None}

    async def close_trial(self, request: web.Request) -> Any:
        trial, name = self.find(request), request.match_info["trial"]
        del self.beside[name]
        async with trial.lock:
            trial.ending = trial.ending or {"surrendered": True}
            await trial.close()
        return {"status": "closed", "trial_runtime_id": name}

    async def lifetime(self, app: web.Application) -> AsyncIterator[None]:
        async with self.suite.running():
            yield
            await asyncio.gather(*(trial.close() for trial in (*self.live.values(), *self.beside.values())))


def _level(request: web.Request) -> str:
    if (name := request.query.get("verbosity", "brief")) not in list(ToolVerbosity):
        raise _Refusal(422, f"No verbosity {name!r}. Choose from: {', '.join(ToolVerbosity)}.")
    return name


async def _body(request: web.Request, field: str) -> dict[str, Any]:
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict) or not isinstance(body.get(field), str):
        raise _Refusal(400, f"The body must be a JSON object in which {field} is text.")
    return body


@web.middleware
async def _as_json(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> web.StreamResponse:
    try:
        if "Origin" in request.headers:  # Or any web page could call the tools on loopback.
            raise _Refusal(403, "Requests from web pages are refused.")
        return web.json_response(await handler(request))
    except _Refusal as refusal:
        status, detail = refusal.status, refusal.detail
    except web.HTTPException as error:
        status, detail = error.status, error.reason
    except Unreadable as error:
        status, detail = 400, str(error)
    except (Outage, ScorerFault) as error:
        status, detail = 500, redact(str(error))
    return web.json_response({"detail": detail}, status=status)


@web.middleware
async def _only_for_loopback(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
    """A web page can have its own name lead to loopback, and its GET requests then carry no Origin."""
    host = re.sub(r":\d+$", "", request.headers.get("Host", "")).strip("[]").lower()
    if not is_loopback(host):
        raise _Refusal(403, "Address this server as localhost or 127.0.0.1. To serve other names, give --host.")
    return await handler(request)


async def start(suite: Suite, host: str, port: int) -> web.AppRunner:
    runner = web.AppRunner(SuiteServer(suite).app(host), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
    return runner


def serve(suite: Suite, host: str, port: int) -> None:
    runner = wait_for(start(suite, host, port))
    print(f"Serving {suite.name} at http://{host}:{runner.addresses[0][1]}", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # So that teardowns run.
    try:
        while True:
            time.sleep(3600)
    finally:
        wait_for(runner.cleanup())
