"""The one agent loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from corral_nb.agent.formats.base import Format, Request, first_request
from corral_nb.agent.formats.reply import Reply
from corral_nb.credentials import redact
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.store.records import Trial
from corral_nb.suites.session import Consult, Observation, ScorerFault, Session, clip
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Task
from corral_nb.tools.levels import Level
from corral_nb.tools.outage import Outage
from corral_nb.tools.tool import Tool

Ask = Callable[[Request], Awaitable[Completion]]


@dataclass(frozen=True)
class Job:
    """All that one trial needs, apart from a model to ask."""

    suite: Suite
    task: Task
    tools: Sequence[Tool]
    format: Format
    preamble: Request
    max_steps: int
    timeout: float
    on_event: Callable[[tuple[str, Any]], None] = lambda event: None


def preamble_of(suite: Suite, format: Format, tools: Sequence[Tool], level: Level) -> Request:
    """What the first request of each task with these tools starts with."""
    preamble = format.preamble(tools, level)
    if not suite.system:
        return preamble
    system, *others = preamble["messages"]
    return {**preamble, "messages": [{**system, "content": f"{suite.system}\n\n{system['content']}"}, *others]}


async def run_trial(job: Job, ask: Ask, consult: Consult) -> Trial:
    trial = Trial()
    async with _session(job, trial) as session:
        await session.open()
        await _converse(job, ask, session, trial)
        await _score(job, session, trial, consult)
    return trial


async def score_again(job: Job, trial: Trial, consult: Consult) -> Trial:
    """Score a stored attempt, with no setup and no call."""
    if trial.status == "scorer_error":
        trial.status, trial.error = "ok" if trial.ended else "max_steps", None
    trial.score, trial.reason, trial.diverged = math.nan, None, False
    async with _session(job, trial) as session:
        await _score(job, session, trial, consult)
    return trial


@contextlib.asynccontextmanager
async def _session(job: Job, trial: Trial) -> AsyncIterator[Session]:
    """A fault that is not the agent's leaves the trial without a score."""
    session, cancelled = Session(job.suite, job.task, job.tools, job.timeout), False
    try:
        yield session
    except ProviderFault as error:
        trial.status, trial.error = "provider_error", str(error)
    except Outage as error:
        trial.status, trial.error = "setup_error", clip(redact(str(error))) or "An outage."
    except ScorerFault as error:
        trial.status, trial.error = "scorer_error", clip(redact(str(error)))
    except asyncio.CancelledError:
        cancelled = True
        raise
    finally:
        await session.close(cancelled=cancelled)


async def _converse(job: Job, ask: Ask, session: Session, trial: Trial) -> None:
    trial.prompt = job.suite.messages_for(session.task, session.state)
    request = first_request(job.preamble, trial.prompt)
    for _ in range(job.max_steps):
        completion = await ask(request)
        if completion.status != "ok":
            trial.status, trial.error = completion.status, completion.detail
            if completion.status == "refusal":  # It may have been paid for. An overflow is never read.
                _record(trial, completion, Reply())
            return
        reply = job.format.read(completion.message, session.tools, cut_off=completion.cut_off)
        step = _record(trial, completion, reply)
        job.on_event(("Thought", reply.thought))
        if reply.final is not None:
            trial.answer, trial.ended = reply.final, True
            return
        if job.suite.mode == "first_reply":
            trial.errors += [fault.error for call in reply.calls if (fault := session.vet(call)) and fault.error]
            trial.ended = True
            return
        observations = []
        if reply.error:
            observations.append(Observation(f"Error: {reply.error}", "unreadable_reply"))
            job.on_event(("Observation", observations[0].text))
        for call, record in zip(reply.calls, step["calls"], strict=True):
            job.on_event(("Action", call))
            observations.append(observation := await session.call(call))
            job.on_event(("Observation", observation.text))
            record.update(observation=observation.text, error=observation.error)
            if observation.error:
                trial.errors.append(observation.error)
        turn = job.format.follow_up(completion.message, reply, observations)
        request = {**request, "messages": request["messages"] + turn}
    trial.status = "max_steps"


def _record(trial: Trial, completion: Completion, reply: Reply) -> dict[str, Any]:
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


async def _score(job: Job, session: Session, trial: Trial, consult: Consult) -> None:
    """An overflow, a refusal and an unreadable first reply score 0, whatever the scorer would say."""
    if trial.status in ("context_overflow", "refusal") or (job.suite.mode == "first_reply" and trial.steps[0]["error"]):
        trial.score = 0.0
        job.suite.forfeit(session.state)
    else:
        transcript = pickle.loads(pickle.dumps([*trial.prompt, *trial.turns()]))  # A quick copy: scorers may edit it.
        trial.score, trial.reason = await session.score(trial.answer, transcript, consult)
