"""A client for Corral's REST protocol, of either generation. It never sends a request twice."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from corral_nb.credentials import learn_secrets, redact
from corral_nb.tools.levels import ToolVerbosity


class ServerError(OSError):
    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(redact(message))
        self.status, self.detail = status, redact(detail)

    @property
    def lacks_route(self) -> bool:
        return self.status in (404, 405)


@dataclass(frozen=True)
class ToolResponse:
    """What a call gave: its `result` if it was a `success`, else its `error`, and Corral's `status` for it."""

    success: bool
    result: Any
    error: str | None
    status: str


@dataclass(frozen=True)
class Submission:
    """A trial that has ended: its `score`, its `trial_id`, whether it was `surrendered`, and its `state`."""

    score: float
    trial_id: str | None  # Of the trial that was submitted, not the next.
    surrendered: bool
    state: dict[str, Any]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@cache
def _client(loopback: bool) -> httpx.Client:
    # No kept connections: one that the server has closed would fail a request that must not be resent.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.Client(timeout=httpx.Timeout(3600, connect=10), limits=limits, trust_env=not loopback)


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return response.text


def task_route(task_id: str) -> str:
    return f"/tasks/{quote(task_id, safe='')}"


class CorralRouter:
    """Corral's `CorralRouter`: the routes of a Corral server, as methods."""

    def __init__(self, base_url: str = "http://localhost:8000", default_verbosity: str = "brief") -> None:
        self.base_url, self.default_verbosity = base_url.rstrip("/"), ToolVerbosity(default_verbosity)
        self.secrets = learn_secrets({}, headers={"base_url": base_url})

    def get_available_tasks(self) -> list[str]:
        """The ids of the server's tasks."""
        return self.send("GET", "/tasks")

    def get_task_prompt(self, task_id: str) -> Any:
        """What a task asks."""
        return self.send("GET", f"{task_route(task_id)}/prompt")["prompt"]

    def get_task_guide(self, task_id: str, verbosity: str | None = None) -> str:
        """A task's prompt, with its tools' documentation at a level."""
        return self._documentation(task_id, "guide", verbosity)["prompt"]

    def get_tools_guide(self, task_id: str, verbosity: str | None = None) -> str:
        """The documentation of a task's tools at a level, as text."""
        return self._documentation(task_id, "tools/guide", verbosity)["prompt"]

    def get_available_tools_for_task(self, task_id: str, verbosity: str | None = None) -> dict[str, Any]:
        """The schemas of a task's tools at a level, under the key `tools`."""
        return self._documentation(task_id, "tools", verbosity)

    def execute_tool(self, task_id: str, tool_name: str, arguments: dict[str, Any]) -> ToolResponse:
        """Make a call in the task's current trial."""
        return self.execute_at(task_route(task_id), tool_name, arguments)

    def submit_answer(self, task_id: str, answer: str) -> Submission:
        """End the task's current trial with an answer, and get its score."""
        return self.end_at(f"{task_route(task_id)}/submit", {"answer": answer})

    def surrender_task(self, task_id: str) -> Submission:
        """End the task's current trial without an answer."""
        try:
            return self.end_at(f"{task_route(task_id)}/surrender", None)
        except ServerError as error:
            if not error.lacks_route:
                raise
        # The oldest servers reset a task only once its scorer returns, and a scorer may raise on what it cannot read.
        for answer in ("", "0", "{}", "[]"):
            try:
                return self.submit_answer(task_id, answer)
            except ServerError as error:
                if error.status != 500:
                    raise
        raise ServerError(
            f"The server cannot reset the task {task_id}, since its scorer fails on every answer that we tried. "
            "Mend the scorer, and restart the server.",
            500,
        )

    def get_task_status(self, task_id: str) -> dict[str, Any]:
        """What the server knows of the task's current trial."""
        status = self.send("GET", f"{task_route(task_id)}/status")
        return {"is_attempted": status.get("is_completed"), **status}

    def _documentation(self, task_id: str, route: str, verbosity: str | None) -> Any:
        level = ToolVerbosity(verbosity or self.default_verbosity)
        return self.send("GET", f"{task_route(task_id)}/{route}?verbosity={level}")

    def execute_at(self, route: str, tool_name: str, arguments: dict[str, Any]) -> ToolResponse:
        call = self.send("POST", f"{route}/tools/execute", {"tool_name": tool_name, "arguments": arguments})["result"]
        return ToolResponse(call["status"] == "success", call.get("result"), call.get("error_message"), call["status"])

    def end_at(self, route: str, body: Any) -> Submission:
        reply = self.send("POST", route, body)
        state = reply.get("state") or {}
        return Submission(reply["score"], state.get("trial_id"), bool(reply.get("surrendered")), state)

    def send_if_supported(self, method: str, route: str, body: Any = None) -> Any:
        try:
            return self.send(method, route, body)
        except ServerError as error:
            if not error.lacks_route:
                raise
            return None

    def send(self, method: str, route: str, body: Any = None) -> Any:
        url = self.base_url + route
        try:
            response = _client(is_loopback(urlsplit(url).hostname)).request(method, url, json=body)
        except httpx.HTTPError as error:
            raise ServerError(
                f"No Corral server answered at {url} ({error}). Start one, as with corral-nb serve."
            ) from None
        if not response.is_success:
            raise ServerError(
                f"{method} {url} failed with HTTP {response.status_code}: {redact(response.text)[:300]}",
                response.status_code,
                _detail(response),
            )
        try:
            return response.json()
        except ValueError:
            raise ServerError(f"{url} did not answer with JSON. Check that it is a Corral server.") from None
