"""The seam for whatever attempts a task: our loop, or a user's own agent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job
from corral_nb.lookup import look_up
from corral_nb.study.replay import ReplayGuard, StepAside
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.study.trial import Execution, Guard, in_our_loop
from corral_nb.suites.session import Session
from corral_nb.suites.suite import Suite
from corral_nb.tools.levels import Variant


class Agent:
    """Our loop. Another agent is a subclass."""

    name: str | None = None  # For the study file. Our loop needs none.
    usual_format = "json"
    leaves_calls_to_us = True  # Whether the suite's tools are executed by the session, and not by the agent.
    key: Sequence[str] = ()  # What it adds to each trial's key.
    estimate_notes: Sequence[str] = ()

    def __init__(self, pays_for_any_change: bool) -> None:
        self.pays_for_any_change = pays_for_any_change  # As with `Study(replay=True)`.

    def check(self, suite: Suite, formats: Sequence[str], levels: Sequence[Variant]) -> None:
        """Raise for a study that it cannot run."""

    def preamble(self, ours: Request) -> Request:
        """As much of what our first request starts with as its own does."""
        return ours

    def maker(self, suite: Suite) -> str | None:
        """If agents with one `key` may act differently, a digest that tells this one's trials from theirs."""
        return None

    def guards(self, suite: Suite, step_aside: StepAside) -> list[Guard]:
        return [] if self.pays_for_any_change else [ReplayGuard(step_aside)]

    async def act(self, job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
        await in_our_loop(job, session, cache, execution)


def agent_for(function: Callable[..., Any] | None, replay: bool | None) -> Agent:
    return Agent(bool(replay)) if function is None else look_up("own agent")(bool(replay), function)
