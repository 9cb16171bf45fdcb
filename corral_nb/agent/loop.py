"""The one agent loop."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from corral_nb.agent.earlier_calls import as_sent
from corral_nb.agent.formats.base import Format, Message, Request, first_request
from corral_nb.agent.formats.reply import Reply
from corral_nb.credentials import redact
from corral_nb.models.completion import Completion
from corral_nb.models.model import Model
from corral_nb.store.records import Trial
from corral_nb.suites.session import Observation, Session
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task
from corral_nb.tools.levels import Level, as_variant
from corral_nb.tools.tool import Tool
from corral_nb.tools.toolset import ToolSet

Write = Callable[[list[Observation]], Request]  # Makes the next request from any results.


@dataclass(frozen=True)
class Job:
    """All that one trial needs, here or on a worker."""

    suite: Suite
    task: Task
    tools: Sequence[Tool]
    model: Model
    format: Format
    preamble: Request
    max_steps: int
    timeout: float
    key: str  # Of its conversation: its replies are kept under it.
    sample: str  # Tells this repeat of the task from another, in any condition. It seeds the model, and files grades.
    toolset: ToolSet | None = None  # How `tools` are offered, if not all under their own names.
    system: str | None = None  # The variant's, if it is not the suite's.
    stored: Trial | None = None  # How it came out in an earlier run.
    on_event: Callable[[tuple[str, Any]], None] = lambda event: None
    secrets: frozenset[str] = frozenset()  # Of its study.


class Conversation(Protocol):
    """Where the loop gets its replies. They may be stored ones, which name the ids of an earlier execution."""

    async def ask(self, request: Request) -> Completion: ...

    def show(self, sources: Sequence[str], results: list[Observation], write: Write) -> list[Observation]:
        """What the model reads in place of these fresh results."""


def preamble_of(suite: Suite, format: Format, tools: Sequence[Tool], level: Level) -> Request:
    """What the first request of each task with these tools starts with."""
    toolset = ToolSet(tools, as_variant(level))
    preamble = format.preamble(list(toolset.offered.values()), level)
    if not (own := as_variant(level).system_message(suite.system)):
        return preamble
    system, *others = preamble["messages"]
    opening = toolset.in_prose(redact(own))
    return {**preamble, "messages": [{**system, "content": f"{opening}\n\n{system['content']}"}, *others]}


def _prompt(job: Job, conversation: Conversation, session: Session) -> list[Message]:
    """A prompt that is written for each trial may hold new ids. So that is a result, as a tool's is."""
    messages = job.suite.messages_for(session.task, session.state)
    *earlier, last = messages
    if not job.suite.prompt_varies or not isinstance(last["content"], str):
        return messages

    def saying(results: list[Observation]) -> list[Message]:
        return [*earlier, {**last, "content": results[0].text}]

    fresh = [Observation(last["content"])]
    return saying(
        conversation.show(["the task's prompt"], fresh, lambda results: first_request(job.preamble, saying(results)))
    )


def _next_request(job: Job, request: Request, message: Message, reply: Reply, results: list[Observation]) -> Request:
    return {**request, "messages": request["messages"] + job.format.follow_up(message, reply, results)}


async def converse(job: Job, conversation: Conversation, session: Session, trial: Trial) -> None:
    """Ask the model and make its calls until it answers, and record that in the trial."""
    trial.prompt = _prompt(job, conversation, session)
    renames = job.toolset.renames if job.toolset else None
    request = first_request(job.preamble, as_sent(trial.prompt, job.format, session.tools, renames))
    for _ in range(job.max_steps):
        completion = await conversation.ask(request)
        if completion.status != "ok":
            trial.status, trial.error = completion.status, completion.detail
            if completion.status == "refusal":  # It may have been paid for. An overflow is never read.
                record_reply(trial, completion, Reply())
            return
        reply = job.format.read(completion.message, session.tools, cut_off=completion.cut_off)
        real_calls = list(map(session.real_call, reply.calls))
        step = record_reply(trial, completion, dataclasses.replace(reply, calls=real_calls))
        if reply.error:
            job.model.check_reply_limit(completion)
        job.on_event(("Thought", reply.thought))
        if reply.final is not None:
            trial.answer, trial.ended = reply.final, True
            return
        if job.suite.mode == "first_reply" and not job.suite.is_looking_up(job.task, trial.steps):
            trial.errors += [fault.error for call in reply.calls if (fault := session.vet(call)) and fault.error]
            trial.ended = True
            return
        write = partial(_next_request, job, request, completion.message, reply)
        if reply.error:
            results = [Observation(f"Error: {reply.error}", "unreadable_reply")]
            job.on_event(("Observation", results[0].text))
        else:
            fresh = [await _call(job, session, call) for call in reply.calls]
            results = conversation.show([call.name for call in real_calls], fresh, write)
            for record, result in zip(step["calls"], results, strict=True):
                record.update(observation=result.text, error=result.error)
            trial.errors += [result.error for result in results if result.error]
        request = write(results)
    trial.status = "max_steps"


async def _call(job: Job, session: Session, call: Call) -> Observation:
    job.on_event(("Action", call))
    result = await session.call(call)
    job.on_event(("Observation", result.text))
    return result


def record_reply(trial: Trial, completion: Completion, reply: Reply) -> dict[str, Any]:
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    step = {"reply": completion.message, "calls": calls, "repairs": reply.repairs, "error": reply.error}
    trial.steps.append(step)
    if reply.error:
        trial.errors.append("unreadable_reply")
    trial.repairs += reply.repairs
    for name in ("input_tokens", "output_tokens", "cost", "seconds"):
        earlier = getattr(trial, name) if len(trial.steps) > 1 else 0
        setattr(trial, name, earlier + getattr(completion, name))
    for name in ("cached_tokens", "reasoning_tokens"):  # Some providers give these only when they are above 0.
        if known := [count for count in (getattr(trial, name), getattr(completion, name)) if not math.isnan(count)]:
            setattr(trial, name, sum(known))
    return step
