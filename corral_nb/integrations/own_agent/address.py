"""The address that a user's agent calls: Chat Completions on loopback, with a key for each running trial."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from aiohttp import web

from corral_nb.models.completion import Completion

LARGEST_REQUEST_BYTES = 64 << 20

HasLeft = Callable[[], bool]  # Whether the client has stopped waiting for this reply.
Answer = Callable[[str, Any, HasLeft], Awaitable[Completion]]  # Takes the path and the JSON body.


class Refusal(Exception):
    """What the agent is told in place of a reply."""

    def __init__(self, message: str, code: str = "invalid_request", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class Address:
    def __init__(self) -> None:
        self._trials: dict[str, Answer] = {}
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        self._serving = asyncio.ensure_future(self._serve(listener))  # Until then, a client waits in the backlog.

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=LARGEST_REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()

    @contextlib.contextmanager
    def key_for(self, answer: Answer) -> Iterator[str]:
        """A key that leads to this trial, for as long as it runs."""
        key = f"trial-{secrets.token_hex(16)}"
        self._trials[key] = answer
        try:
            yield key
        finally:
            del self._trials[key]

    async def _handle(self, request: web.Request) -> web.Response:
        headers = request.headers  # Anthropic's and Azure's clients name the key otherwise.
        given = headers.get("x-api-key") or headers.get("api-key") or headers.get("Authorization", "")
        try:
            if not (answer := self._trials.get(given.removeprefix("Bearer "))):
                raise Refusal("This key belongs to no running trial. Use trial.api_key.", "invalid_api_key", 401)
            if request.method != "POST":
                raise Refusal("This address answers only POST /chat/completions.", "not_found", 404)
            try:
                body = json.loads(await request.read())
            except (ValueError, RecursionError):
                body = None
            completion = await answer(
                request.path, body, lambda: not request.transport or request.transport.is_closing()
            )
        except Refusal as refusal:
            error = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}
            return web.json_response({"error": error}, status=refusal.status)
        if body.get("stream"):
            return web.Response(text=_as_stream(completion, body), content_type="text/event-stream")
        choice = {"index": 0, "message": completion.message, "finish_reason": _finish_reason(completion)}
        return web.json_response({**_envelope("chat.completion", body), "choices": [choice], **_usage(completion)})


_addresses: dict[asyncio.AbstractEventLoop, Address] = {}


def address() -> Address:
    """One for the life of the process, here or on a worker."""
    loop = asyncio.get_running_loop()
    if loop not in _addresses:
        _addresses[loop] = Address()
    return _addresses[loop]


def _envelope(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    name = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": body.get("model", "")}


def _finish_reason(completion: Completion) -> str:
    if completion.cut_off:
        return "length"
    return "tool_calls" if completion.message.get("tool_calls") else "stop"


def _usage(completion: Completion) -> dict[str, Any]:
    if math.isnan(completion.input_tokens + completion.output_tokens):
        return {}
    read, written = int(completion.input_tokens), int(completion.output_tokens)
    return {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}


def _as_stream(completion: Completion, body: dict[str, Any]) -> str:
    """The whole reply comes in one chunk, since it is stored before it is passed on."""
    delta = dict(completion.message)
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(completion)}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], **_usage(completion)})
    envelope = _envelope("chat.completion.chunk", body)
    return "".join(f"data: {json.dumps(envelope | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
