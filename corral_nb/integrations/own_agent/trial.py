"""One trial of a user's own agent. It keeps its loop; we answer its requests."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import json
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pydantic

from corral_nb.agent.formats.base import Message, Request
from corral_nb.agent.formats.reply import Reply
from corral_nb.agent.loop import Job, record_reply
from corral_nb.background import Worker, background_loop
from corral_nb.credentials import hiding, holds_secret, redact, redact_data
from corral_nb.dialects.bridges import bridges
from corral_nb.integrations.own_agent.address import HasLeft, Refusal, address
from corral_nb.integrations.own_agent.exchange import AgentMistake, Exchange, dialect_at
from corral_nb.integrations.own_agent.recorder import Recorder
from corral_nb.integrations.own_agent.replies import AgentReplies
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.store.records import Trial
from corral_nb.suites.session import Session, clip
from corral_nb.suites.task import request_in
from corral_nb.tools.outage import Outage

SECONDS_TO_UNWIND = 2.0  # For an agent whose trial has ended, before its state is scored.

T = TypeVar("T")


@dataclass(frozen=True)
class AgentTrial:
    """What your own agent is given.

    Attributes:
        prompt: The text of the task's last user message.
        messages: All of the task, after any system message of the variant, or else of the suite.
        base_url: The address for the agent's client.
        api_key: The key for it, which works only while this trial runs.
        state: What the suite's setup made.
    """

    prompt: str
    messages: list[Message]
    base_url: str
    api_key: str = field(repr=False)
    state: dict[str, Any] = field(repr=False)


@dataclass(eq=False)
class _Delivery:
    request: Request
    reply: asyncio.Future[Completion]
    has_left: HasLeft


class OwnAgentRun:
    _any_heard = 0.0  # When any trial's agent last had an answer.

    def __init__(
        self, agent: Callable[..., Any], job: Job, session: Session, trial: Trial, replies: AgentReplies
    ) -> None:
        self._agent, self._job, self._session, self._trial, self._replies = agent, job, session, trial, replies
        self._exchange = Exchange(job.model)
        self._recorder = Recorder(job, session, trial)
        self.failed_at_the_start = False
        self._requests = 0
        self._undelivered: list[_Delivery] = []
        self._asking: set[asyncio.Future[Any]] = set()  # What the agent is waiting for.
        self._loop = asyncio.get_running_loop()
        self._last_heard = self._loop.time()
        # Done once we end the trial. It holds any fault, which the agent could otherwise swallow.
        self._ended: asyncio.Future[Exception | None] = self._loop.create_future()

    @property
    def sent_our_tools(self) -> bool:
        return self._recorder.sent_our_tools

    async def run(self) -> None:
        await self._session.open(executes_tools=False)
        with address().key_for(self._answer) as key:
            await self._watch(asyncio.ensure_future(self._call_agent(key)))
        self._trial.parameters = self._replies.parameters
        if self._trial.status == "agent_error":
            self._check_cause_of_crash()
        if self._recorder.unsent_system and self.sent_our_tools and self._trial.status == "ok":
            raise AgentMistake(
                "The agent did not send the variant's system message, so the variant would read as any other. "
                'Pass on trial.messages, or give the agent trial.messages[0]["content"] as its instructions.'
            )

    def _check_cause_of_crash(self) -> None:
        """A crash is a score only if a reply can have caused it."""
        if not self._trial.steps:
            self.failed_at_the_start = True
            raise Outage(f"The agent failed before any reply of the model. {self._trial.error}")
        assert self._trial.error
        if self._replies.is_replaying and (tool := self._recorder.unfinished_call_that_worked()):
            raise _broken_tool(tool, self._trial.error.strip().splitlines()[-1])

    async def _call_agent(self, key: str) -> Any:
        job, session = self._job, self._session
        text = job.suite.system if job.system is None else job.system
        system = [{"role": "system", "content": redact(text)}] if text else []
        messages = system + job.suite.messages_for(session.task, session.state)
        self._recorder.ignore_in_prompts(messages)
        given = AgentTrial(request_in(messages), messages, address().url, key, session.state)
        if not inspect.iscoroutinefunction(self._agent) or _is_async(job.suite.setup):
            return await session.worker.call(self._agent, given)  # Where the setup ran, so that its connections work.
        # On a loop of its own, so that a blocking call in it cannot keep us from answering that very call.
        call = asyncio.run_coroutine_threadsafe(Worker().call(self._agent, given), background_loop("agents"))
        return await asyncio.wrap_future(call)

    async def _watch(self, agent: asyncio.Future[Any]) -> None:
        """Until the agent returns, we end the trial, or the agent is silent for longer than the timeout."""
        try:
            while not agent.done() and not self._ended.done():
                left = self._job.timeout - (0 if self._asking else self._silence())
                if left <= 0:
                    self._end("agent_error", f"The agent sent no request for {self._job.timeout:g} seconds.")
                await asyncio.wait([agent, self._ended], timeout=left, return_when=asyncio.FIRST_COMPLETED)
            gave_up = bool(self._undelivered)
            if self._asking:  # They are paid for, so they are kept.
                await asyncio.wait(self._asking)
            if self._ended.done():
                await asyncio.wait([agent], timeout=SECONDS_TO_UNWIND)
        finally:
            for unfinished in (agent, *self._asking):
                unfinished.cancel()
        error = agent.exception() if agent.done() and not agent.cancelled() else None
        if self._ended.done():
            if fault := self._ended.result():
                raise fault
        elif gave_up:
            raise ProviderFault("The agent's client gave up waiting for a reply. Raise its timeout, or run again.")
        elif error:
            self._take_error(error)
        else:
            self._take_answer(agent.result())
        self._trial.prompt = self._trial.prompt or self._job.task.messages

    def _silence(self) -> float:
        """Async agents share a loop. One that blocks it holds up the others, which is not their failure."""
        is_async = inspect.iscoroutinefunction(self._agent)
        return self._loop.time() - max(self._last_heard, OwnAgentRun._any_heard if is_async else 0)

    def _take_answer(self, answer: Any) -> None:
        if self._trial.status == "ok":  # After an overflow, it may have passed our error off as its answer.
            self._trial.answer, self._trial.ended = redact(_as_text(answer)), True

    def _take_error(self, error: BaseException) -> None:
        """It is the agent's failure, as when its framework gives up on a call that the model got wrong."""
        if isinstance(error, Outage):
            raise error
        if self._trial.status == "ok":
            told = redact("".join(traceback.format_exception(error)))
            self._trial.status, self._trial.error = "agent_error", clip(told[-4000:])

    def _end(self, status: str = "ok", error: str | None = None, fault: Exception | None = None) -> Refusal:
        if not self._ended.done():
            self._trial.status, self._trial.error = status, error
            self._ended.set_result(fault)
        return Refusal("This trial has ended. The study's results say why.", "trial_ended")

    async def _answer(self, path: str, body: Any, has_left: HasLeft) -> dict[str, Any] | str:
        try:
            with hiding(self._job.secrets):  # The address serves all studies.
                dialect = dialect_at(path)
                if dialect.needs_litellm and not bridges.cache_info().currsize:
                    await self._keeping_the_agent_waiting(asyncio.to_thread(bridges))
                body, request = self._exchange.read(dialect, body)
                completion = await self._deliver(_without_secrets(request), dialect.failed_calls(body), has_left)
                return self._exchange.write(dialect, body, completion)
        except Refusal:
            raise
        except Exception as fault:
            refusal = self._end(fault=fault)
            raise (Refusal(str(fault)) if isinstance(fault, AgentMistake) else refusal) from None
        finally:
            self._last_heard = OwnAgentRun._any_heard = self._loop.time()

    def _keeping_the_agent_waiting(self, work: Awaitable[T]) -> asyncio.Future[T]:
        future = asyncio.ensure_future(work)
        self._asking.add(future)
        future.add_done_callback(self._done_waiting)
        return future

    def _done_waiting(self, future: asyncio.Future[Any]) -> None:
        self._asking.discard(future)
        self._last_heard = self._loop.time()

    async def _deliver(self, request: Request, failed_calls: set[str], has_left: HasLeft) -> Completion:
        """A client that gave up waiting and tries again gets the reply that is already paid for."""
        retried = [delivery for delivery in self._undelivered if delivery.request == request and delivery.has_left()]
        if retried:
            delivery = retried[0]
            delivery.has_left = has_left
        else:
            delivery = _Delivery(
                request, self._keeping_the_agent_waiting(self._pass_on(request, failed_calls)), has_left
            )
            self._undelivered.append(delivery)
        try:
            return await delivery.reply
        finally:
            if not has_left():
                self._undelivered.remove(delivery)

    async def _pass_on(self, request: Request, failed_calls: set[str]) -> Completion:
        broken = self._recorder.note_results(request["messages"], failed_calls)
        if broken and self._replies.is_replaying:
            raise _broken_tool(broken["name"], broken.get("observation", ""))
        if self._ended.done() or self._requests == self._job.max_steps:
            raise self._end("max_steps")
        self._requests += 1
        number = self._requests
        offer = self._recorder.note_request(request)
        if "tools" in request:
            request = {**request, "tools": _without_secrets(offer.tools)}
        completion = _with_whole_calls(await self._replies.ask(request, self._exchange.with_reasoning), number)
        if completion.status == "context_overflow":  # The agent may shorten its request, and go on.
            self._trial.status, self._trial.error = completion.status, completion.detail
            raise Refusal(completion.detail, "context_length_exceeded")
        if completion.status == "refusal":
            record_reply(self._trial, completion, Reply())
            raise self._end("refusal", completion.detail)
        if not self._ended.done():
            self._trial.status, self._trial.error = "ok", None
        self._recorder.note_reply(request, offer, completion)
        suite, steps = self._job.suite, self._trial.steps
        if suite.mode == "first_reply" and offer.matches and not suite.is_looking_up(self._job.task, steps):
            self._trial.answer, self._trial.ended = completion.message.get("content") or "", True
            raise self._end()
        return completion


def _broken_tool(tool: str, said: str) -> Outage:
    """With an outage, a stored score stands and nothing is paid."""
    return Outage(
        f"{tool} now fails in a call that worked before ({said[:200]}). Run again once it works, or with replay=True "
        "if this change is meant."
    )


def _without_secrets(data: Any) -> Any:
    return redact_data(data) if holds_secret(data) else data


def _as_text(answer: Any) -> str:
    """A framework's whole result is refused: its repr holds every tool's result, which a scorer would find in it."""
    if isinstance(answer, str | None):
        return answer or ""
    try:
        if isinstance(answer, pydantic.BaseModel):
            return answer.model_dump_json()
        return json.dumps(answer, ensure_ascii=False)
    except (TypeError, ValueError):
        raise AgentMistake(
            f"The agent returned a {type(answer).__name__}. Return its answer as text or JSON data, such as "
            "result.final_output, result.output or the last message's content."
        ) from None


def _is_async(setup: Any) -> bool:
    setup = inspect.unwrap(setup) if setup else None
    return inspect.iscoroutinefunction(setup) or inspect.isasyncgenfunction(setup)


def _with_whole_calls(completion: Completion, number: int) -> Completion:
    """Clients insist on an id, a type and arguments as text, which a function given as the model may leave out."""
    calls = []
    for index, call in enumerate(completion.message.get("tool_calls", ())):
        arguments = call["function"].get("arguments", {})
        function = {**call["function"], "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        calls.append(
            {**call, "id": call.get("id") or f"call{number:03}{index:02}", "type": "function", "function": function}
        )
    return dataclasses.replace(completion, message={**completion.message, "tool_calls": calls}) if calls else completion
