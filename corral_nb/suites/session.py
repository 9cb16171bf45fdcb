"""One trial's use of a suite: set up, call tools, score, tear down."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic_core

from corral_nb.background import Hung, Worker, describe_error
from corral_nb.credentials import redact
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Attempt, Call, Task
from corral_nb.tools.message import EnvironmentFault
from corral_nb.tools.tool import BadArguments, Tool

MAX_OBSERVATION_CHARACTERS = 20_000
CANCEL_GRACE_SECONDS = 3.0


class ScorerFault(Exception):
    pass


@dataclass(frozen=True)
class Observation:
    text: str
    error: str | None = None  # The kind of failure.


class Session:
    def __init__(self, suite: Suite, task: Task, tools: Sequence[Tool], timeout: float) -> None:
        self.suite, self.task, self.timeout = suite, task, timeout
        self.tools = {tool.name: tool for tool in tools}
        self.state: dict[str, Any] = {}
        self._worker = Worker()
        self._teardowns: list[Any] = []
        self._opening: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Run the setup, or raise EnvironmentFault. Call `close` either way."""
        # A cancel must not come between a setup's work and the record of its teardown.
        self._opening = asyncio.ensure_future(self._open())
        await asyncio.shield(self._opening)

    async def _open(self) -> None:
        if self.suite.setup:
            self.state = await self._set_up(self.suite.setup)
        for tool in self.tools.values() if self.suite.mode == "agent" else ():
            own_setup = getattr(tool.message_class, "setup", None)
            if own_setup and not set(tool.hidden_args) <= set(self.state):
                self.state = {**await self._set_up(own_setup), **self.state}
            if missing := [name for name in tool.required_hidden_args if name not in self.state]:
                raise EnvironmentFault(
                    f"The setup gave no {missing[0]!r}, which {tool.name} needs. Add it to the dict."
                )

    async def _set_up(self, setup: Callable[[Task], Any]) -> dict[str, Any]:
        try:
            made = await self._worker.call(setup, self.task)
            if inspect.isgenerator(made) or inspect.isasyncgen(made):
                self._teardowns.append(made)
                made = await self._worker.call(_advance, made)
            elif isinstance(made, contextlib.AbstractContextManager):
                self._teardowns.append(entered := _within(made))
                made = await self._worker.call(_advance, entered)
        except Exception as error:
            raise EnvironmentFault(f"The setup failed: {describe_error(error)}") from error
        if made is not None and not isinstance(made, Mapping):
            raise EnvironmentFault(f"The setup gave a {type(made).__name__}. It must give a dict of hidden arguments.")
        return made if isinstance(made, dict) else dict(made or {})

    def vet(self, call: Call) -> Observation | None:
        """What is wrong with a call, without making it."""
        if call.name not in self.tools:
            names = ", ".join(self.tools) or "none"
            return Observation(f"Error: there is no tool {call.name[:100]!r}. The tools are: {names}.", "unknown_tool")
        try:
            self.tools[call.name].check(call.arguments)
        except BadArguments as error:
            return _bad_arguments(call, error)
        return None

    async def call(self, call: Call) -> Observation:
        """Make a call. What the agent can cause comes back as an observation."""
        if fault := self.vet(call):
            return fault
        try:
            bound = self.tools[call.name].bind(call.arguments, self.state)
            result = await self._worker.call(bound, timeout=self.timeout)
            return result if isinstance(result, Observation) else Observation(clip(_as_text(result)))
        except BadArguments as error:
            return _bad_arguments(call, error)
        except Hung as error:
            return Observation(f"Error: {call.name} timed out, with {error}.", "tool_timeout")
        except EnvironmentFault:
            raise
        except Exception as error:
            return Observation(redact(clip(f"Error: {call.name} raised {describe_error(error)}")), "tool_error")

    async def score(self, answer: str, calls: Sequence[Call]) -> float:
        attempt = Attempt(self.task, answer, list(calls), self.state, tuple(self.tools.values()))
        try:
            score = await self._worker.call(self.suite.scorer, attempt, timeout=max(self.timeout, 60))
        except EnvironmentFault:
            raise
        except Exception as error:
            raise ScorerFault(f"The scorer failed: {describe_error(error)}") from error
        score = score.item() if getattr(score, "shape", None) == () else score  # numpy's bool is no number.
        if not isinstance(score, numbers.Real) or not 0 <= float(score) <= 1:
            raise ScorerFault(f"The scorer returned {score!r:.100}. A score is a number in [0, 1], from 0 to 1.")
        return float(score)

    async def close(self, *, cancelled: bool = False) -> None:
        """Tear down. A cancel that comes meanwhile waits for it."""
        if not self._teardowns and (self._opening is None or self._opening.done()):
            return self._worker.close()
        closing = asyncio.ensure_future(self._close(cancelled))
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing
            raise

    async def _close(self, cancelled: bool) -> None:
        if self._opening:
            await asyncio.wait([self._opening], timeout=self.timeout)
            if self._opening.done():
                self._opening.exception()  # Seen, so that asyncio does not log it.
        if cancelled:
            # The thread may still be in a tool. A server must see that call end before it is told to reset.
            with contextlib.suppress(Hung):
                await self._worker.call(int, timeout=self.timeout if self.suite.is_remote else CANCEL_GRACE_SECONDS)
        while self._teardowns:
            try:
                await self._worker.call(_advance, self._teardowns.pop(), timeout=max(self.timeout, 60))
            except Exception as error:
                warnings.warn(f"A teardown in {self.suite.name} failed: {describe_error(error)}", stacklevel=1)
        self._worker.close()


def _bad_arguments(call: Call, error: BadArguments) -> Observation:
    return Observation(f"Error: bad arguments for {call.name}: {error}", "bad_arguments")


def _advance(generator: Any) -> Any:
    return anext(generator, None) if inspect.isasyncgen(generator) else next(generator, None)


def _within(manager: contextlib.AbstractContextManager[Any]) -> Any:
    with manager as value:
        yield value


def _as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    if isinstance(result, dict | list | tuple):
        with contextlib.suppress(ValueError):
            return pydantic_core.to_json(result, fallback=str).decode()
    return str(result)


def clip(text: str) -> str:
    if (extra := len(text) - MAX_OBSERVATION_CHARACTERS) > 0:
        text = f"{text[:MAX_OBSERVATION_CHARACTERS]}\n[{extra:,} more characters were cut]"
    return text.encode(errors="replace").decode()  # A lone surrogate cannot be sent.
