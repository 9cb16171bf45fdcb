"""One trial's use of a suite: set up, call tools, score, tear down."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import numbers
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic_core

from corral_nb.background import Hung, Worker, describe_error
from corral_nb.credentials import redact
from corral_nb.suites.setups import LEAST_PATIENCE_SECONDS, Setups
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import AskModel, Attempt, Call, Task
from corral_nb.suites.transcript import Transcript
from corral_nb.suites.volatile_ids import Ids
from corral_nb.tools.content_blocks import readable
from corral_nb.tools.outage import Outage
from corral_nb.tools.resource import Resource
from corral_nb.tools.tool import BadArguments, Tool, resources_of
from corral_nb.tools.toolset import ToolSet

MAX_OBSERVATION_CHARACTERS = 20_000
Consult = Callable[..., Awaitable[Any]]  # As AskModel, on the loop.


class ScorerFault(Exception):
    pass


@dataclass(frozen=True)
class Observation:
    text: str
    error: str | None = None  # The kind of failure.


class Session:
    """`tools` are by the names that the model calls. Setups, servers and the scorer have the real ones."""

    def __init__(
        self, suite: Suite, task: Task, tools: Sequence[Tool], timeout: float, *, toolset: ToolSet | None = None
    ) -> None:
        self.suite, self.task, self.timeout = suite, task.copy(), timeout
        self.tools = toolset.by_shown_name if toolset else {tool.name: tool for tool in tools}
        self._real_tools, self._toolset = tuple(tools), toolset
        self.state: dict[str, Any] = {}
        self.ids = Ids()  # In a replay, the model's stored replies name the ids of an earlier execution.
        self.on_result: Callable[[str, Observation], None] | None = None  # Told of each call, by the tool's name.
        self.may_consult = True  # Whether the scorer may ask a judge.
        self.worker = Worker()
        self._setups = Setups(self.worker, max(timeout, LEAST_PATIENCE_SECONDS))
        self._resources: list[Resource] = []
        self._to_close = contextlib.AsyncExitStack()
        self._opening: asyncio.Task[None] | None = None
        self._asking: concurrent.futures.Future[Any] | None = None

    async def open(self, *, executes_tools: bool = True) -> None:
        """Run the setup, or raise Outage. Call `close` either way."""
        executed = self.suite.executed(self._real_tools) if executes_tools else []
        self._resources = resources_of(executed)
        for resource in self._resources:
            await self._to_close.enter_async_context(resource.for_trial(has_setup=self.suite.setup is not None))
        self._to_close.push_async_callback(self._setups.leave, self.suite.name)
        if self.suite.setup or any(tool.hidden_args for tool in executed):
            # A cancel must not come between a setup's work and the record of its teardown.
            self._opening = asyncio.ensure_future(self._set_up(executed))
            await asyncio.shield(self._opening)
        for resource in self._resources:
            self.state = {**self.state, **await self._to_close.enter_async_context(resource.for_calls(self.state))}

    async def _set_up(self, executed: Sequence[Tool]) -> None:
        if self.suite.setup:
            self.state = await self._setups.enter(self.suite.setup, self.task)
        for tool in executed:
            own_setup = getattr(tool.message_class, "setup", None)
            if own_setup and not set(tool.hidden_args) <= set(self.state):
                self.state = {**await self._setups.enter(own_setup, self.task), **self.state}
            if missing := [name for name in tool.required_hidden_args if name not in self.state]:
                raise Outage(f"The setup gave no {missing[0]!r}, which {tool.name} needs. Add it to the dict.")

    def real_call(self, call: Call) -> Call:
        """A call that the model wrote, as results and scorers name it."""
        return Call(*self._toolset.to_real(call.name, call.arguments)) if self._toolset else call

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
        result = await self._call(Call(call.name, self.ids.to_fresh(call.arguments)))
        if self.on_result:
            self.on_result(self.real_call(call).name, result)
        return result

    async def _call(self, call: Call) -> Observation:
        if fault := self.vet(call):
            return fault
        real_name = self.real_call(call).name
        for resource in self._resources:
            await resource.before_call(real_name)
        try:
            bound = self.tools[call.name].bind(call.arguments, self.state)
            result = await self.worker.call(bound, timeout=self.timeout)
            if isinstance(result, Observation):  # It has sorted its own failures.
                return Observation(clip(redact(result.text)), result.error)
            return Observation(clip(redact(_as_text(result))))
        except BadArguments as error:
            return _bad_arguments(call, error)
        except Hung as error:
            if any(resource.may_retry(real_name) for resource in self._resources):
                return await self._call(call)
            if self.state:  # What the setup made may work on that thread alone.
                await self.worker.settle(self.timeout)
            return Observation(f"Error: {call.name} timed out, with {error}.", "tool_timeout")
        except Outage:
            raise
        except Exception as error:
            return Observation(clip(redact(f"Error: {call.name} raised {describe_error(error)}")), "tool_error")

    async def score(
        self, answer: str, transcript: Sequence[Mapping[str, Any]], consult: Consult
    ) -> tuple[float, str | None]:
        """The score, and the scorer's reason. The scorer reads this execution's ids, which its state holds."""
        tools, ask, ids = self._real_tools, self._blocking(consult), self.ids
        lookups = self.suite.lookups_for(self.task)
        calls = Transcript(transcript).calls_but(lookups)
        attempt = Attempt(self.task, answer, calls, self.state, tools, transcript, ask, lookups)
        if ids:
            attempt = _with_fresh_ids(attempt, ids)
        was_stuck = self.worker.is_stuck
        try:
            if self.suite.has_pure_scorer:  # A thread would cost more than the rest of a replay.
                verdict = self.suite.scorer(attempt)
            else:
                verdict = await self.worker.call(self.suite.scorer, attempt, timeout=self._setups.timeout)
        except (Outage, ScorerFault):
            raise
        except Exception as error:
            if was_stuck and self.state:  # The agent's call caused this, and what the agent causes counts.
                return 0.0, clip(redact(f"A call that timed out still held the state: {describe_error(error)}"))
            raise ScorerFault(f"The scorer failed: {describe_error(error)}") from error
        score, reason = _read_verdict(verdict)
        return score, ids.to_stored(reason) if ids and reason else reason

    def _blocking(self, consult: Consult) -> AskModel:
        """For a plain function, so that a scorer of the user's can call a judge and work on with its grade."""
        loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()

        async def patiently(*arguments: Any) -> Any:
            with self.worker.clock_stopped():  # A request has its own timeout, and its retries.
                return await consult(*arguments)

        def ask(*arguments: Any) -> Any:
            if not self.may_consult:
                raise ScorerFault("No judge may be asked about this attempt.")
            if threading.get_ident() == loop_thread:
                raise RuntimeError("A judge blocks. In an async scorer, use await asyncio.to_thread(judge, attempt).")
            self._asking = asyncio.run_coroutine_threadsafe(patiently(*arguments), loop)
            return self._asking.result()

        return ask

    async def close(self, *, cancelled: bool = False) -> None:
        """Tear down. A cancel that comes meanwhile waits for it."""
        if self._asking:
            self._asking.cancel()
        if not self._resources and not self._setups.are_open and (self._opening is None or self._opening.done()):
            return self.worker.close()
        closing = asyncio.ensure_future(self._close(cancelled))
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing
            raise

    async def _close(self, cancelled: bool) -> None:
        if self._opening:
            await asyncio.gather(self._opening, return_exceptions=True)
        if cancelled:  # The thread may still be in a tool.
            await self.worker.settle(self.suite.cancel_grace_seconds)
        await self._to_close.aclose()
        self.worker.close()


def _read_verdict(verdict: Any) -> tuple[float, str | None]:
    has_reason = isinstance(verdict, tuple) and len(verdict) == 2 and isinstance(verdict[1], str | None)
    score, reason = verdict if has_reason else (verdict, None)
    if getattr(score, "shape", None) == ():  # numpy's bool is no number.
        score = score.item()
    if not isinstance(score, numbers.Real) or not 0 <= float(score) <= 1:
        raise ScorerFault(
            f"The scorer returned {redact(repr(verdict))[:100]}. A score is a number in [0, 1], from 0 to 1, "
            "alone or as (score, reason)."
        )
    return float(score), reason and clip(redact(reason))


def _bad_arguments(call: Call, error: BadArguments) -> Observation:
    return Observation(f"Error: bad arguments for {call.name}: {error}", "bad_arguments")


def _as_text(result: Any) -> str:
    result = readable(result)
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


def _with_fresh_ids(stored: Attempt, ids: Ids) -> Attempt:
    answer, transcript = ids.to_fresh(stored.answer), ids.to_fresh(stored.transcript)
    calls = Transcript(transcript).calls_but(stored.lookups)
    fresh = dataclasses.replace(stored, answer=answer, calls=calls, transcript=transcript)
    object.__setattr__(fresh, "as_stored", stored)  # Not an argument, so a scorer's edited copy does not keep it.
    return fresh
