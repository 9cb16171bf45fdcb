"""The one agent loop."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from corral_nb.agent.formats.base import Format, Request, first_request
from corral_nb.agent.formats.reply import Reply
from corral_nb.agent.models.backend import Completion
from corral_nb.agent.models.faults import ProviderFault
from corral_nb.credentials import redact
from corral_nb.store import Trial
from corral_nb.suites.session import Observation, ScorerFault, Session
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Call, Task
from corral_nb.tools.message import EnvironmentFault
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


async def run_trial(job: Job, ask: Ask) -> Trial:
    trial, started = Trial(), time.monotonic()
    session = Session(job.suite, job.task, job.tools, job.timeout)
    cancelled = False
    try:
        await session.open()
        readable = await _converse(job, ask, session, trial)
        trial.score = await session.score(trial.answer, _calls(trial)) if readable else 0.0
    except ProviderFault as error:
        trial.status, trial.error = "provider_error", str(error)
    except EnvironmentFault as error:
        trial.status, trial.error = "setup_error", redact(str(error))
    except ScorerFault as error:
        trial.status, trial.error = "scorer_error", redact(str(error))
    except asyncio.CancelledError:
        cancelled = True
        raise
    finally:
        await session.close(cancelled=cancelled)
    trial.seconds = time.monotonic() - started
    return trial


async def _converse(job: Job, ask: Ask, session: Session, trial: Trial) -> bool:
    """Fill in the trial. Return False for an overflow, a refusal or an unreadable first reply, which score 0."""
    trial.prompt = job.suite.messages_for(job.task, session.state)
    request = first_request(job.preamble, trial.prompt)
    for _ in range(job.max_steps):
        completion = await ask(request)
        if completion.status != "ok":
            trial.status, trial.error = completion.status, completion.detail
            if completion.status == "refusal":  # It may have been paid for. An overflow is never read.
                _record(trial, completion, Reply())
            return False
        reply = job.format.read(completion.message, session.tools, cut_off=completion.cut_off)
        step = _record(trial, completion, reply)
        job.on_event(("Thought", reply.thought))
        if reply.final is not None:
            trial.answer, trial.ended = reply.final, True
            return True
        if job.suite.mode == "first_reply":
            trial.errors += [fault.error for call in reply.calls if (fault := session.vet(call)) and fault.error]
            trial.ended = True
            return reply.error is None
        observations = [Observation(f"Error: {reply.error}", "unreadable_reply")] if reply.error else []
        job.on_event(("Observation", reply.error and observations[0].text))
        for call, record in zip(reply.calls, step["calls"], strict=True):
            job.on_event(("Action", call))
            observations.append(observation := await session.call(call))
            job.on_event(("Observation", observation.text))
            record.update(observation=observation.text, error=observation.error)
            trial.errors += [observation.error] if observation.error else []
        turn = job.format.follow_up(completion.message, reply, observations)
        request = {**request, "messages": request["messages"] + turn}
    trial.status = "max_steps"
    return True


def _record(trial: Trial, completion: Completion, reply: Reply) -> dict[str, Any]:
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    step = {"reply": completion.message, "calls": calls, "repairs": reply.repairs, "error": reply.error}
    trial.steps.append(step)
    trial.errors += ["unreadable_reply"] if reply.error else []
    trial.repairs += reply.repairs
    for name in ("input_tokens", "output_tokens", "cost"):
        earlier = getattr(trial, name) if len(trial.steps) > 1 else 0
        setattr(trial, name, earlier + getattr(completion, name))
    return step


def _calls(trial: Trial) -> list[Call]:
    return [Call(call["name"], call["arguments"]) for step in trial.steps for call in step["calls"]]


class _LostState(Mapping[str, Any]):
    """A setup's objects may hold secrets and are not stored. An empty dict in their place would score wrongly."""

    def _refuse(self, *_: Any) -> Any:
        raise RuntimeError("the trial's state is gone. Mend the scorer or change the suite's version to run it anew.")

    __getitem__: Callable[..., Any] = _refuse
    __iter__: Callable[..., Iterator[str]] = _refuse
    __len__: Callable[..., int] = _refuse


async def score_again(job: Job, trial: Trial) -> Trial:
    """Score a stored attempt. Drawing it again until the scorer copes would inflate the score."""
    session = Session(job.suite, job.task, job.tools, job.timeout)
    if job.suite.setup or any(tool.hidden_args for tool in job.tools):
        session.state = _LostState()  # type: ignore[assignment]
    try:
        trial.score = await session.score(trial.answer, _calls(trial))
        trial.status, trial.error = "ok" if trial.ended else "max_steps", None
    except (ScorerFault, EnvironmentFault):
        trial.score = math.nan
    finally:
        await session.close()
    return trial
