"""The address that a user's agent calls: a server on loopback, with a key for each running trial."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from aiohttp import web

LARGEST_REQUEST_BYTES = 64 << 20

HasLeft = Callable[[], bool]  # Whether the client has stopped waiting for this reply.
Answer = Callable[[str, Any, HasLeft], Awaitable[dict[str, Any] | str]]  # From a path and a body, JSON or a stream.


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
                raise Refusal("This address answers only POST requests for a reply.", "not_found", 404)
            try:
                body = json.loads(await request.read())
            except (ValueError, RecursionError):
                body = None
            reply = await answer(request.path, body, lambda: not request.transport or request.transport.is_closing())
        except Refusal as refusal:
            error = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}
            return web.json_response({"type": "error", "error": error}, status=refusal.status)  # Fits each dialect.
        if isinstance(reply, str):
            return web.Response(text=reply, content_type="text/event-stream")
        return web.json_response(reply)


_addresses: dict[asyncio.AbstractEventLoop, Address] = {}


def address() -> Address:
    """One for the life of the process, here or on a worker."""
    loop = asyncio.get_running_loop()
    if loop not in _addresses:
        _addresses[loop] = Address()
    return _addresses[loop]
