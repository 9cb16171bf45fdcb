"""A user's own agent, at the seam where our loop stands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job
from corral_nb.integrations.own_agent.exchange import AgentMistake
from corral_nb.integrations.own_agent.replies import AgentReplies
from corral_nb.integrations.own_agent.trial import OwnAgentRun
from corral_nb.store.records import Trial
from corral_nb.study.agents import Agent
from corral_nb.study.replay import StepAside
from corral_nb.study.reply_cache import ReplyCache, digest
from corral_nb.study.trial import Act, Execution, Guard, RunTrial
from corral_nb.suites.session import Session
from corral_nb.suites.suite import Suite, require_one_argument
from corral_nb.tools.levels import Variant

TRIALS_WITHOUT_OUR_TOOLS = 8  # An agent may offer them for only some tasks.


class _Reach(NamedTuple):
    sent_our_tools: bool = False
    failed_at_the_start: bool = False


class OwnAgent(Agent):
    usual_format = "native"
    leaves_calls_to_us = False
    key = ("own agent",)  # Its requests are not those of our loop.
    estimate_notes = ("The agent's own prompt and any further tools of its own are not counted.",)

    def __init__(self, pays_for_any_change: bool, function: Callable[..., Any]) -> None:
        super().__init__(pays_for_any_change)
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)

    def check(self, suite: Suite, formats: Sequence[str], levels: Sequence[Variant]) -> None:
        require_one_argument(self.function, "agent", "the trial, with its prompt, base_url and api_key")
        if list(formats) != ["native"]:
            raise ValueError("Your own agent writes its own requests, with native tools. Leave out formats.")
        suite.require_can_vary("your own agent cannot reach them. Give it a suite of your own.")
        if changed := [level.name for level in levels if level.changes_the_set]:
            raise ValueError(
                f"Your own agent chooses its tools and their names, so the variant {changed[0]!r} cannot hide, rename "
                "or add any. Make that change in the agent."
            )

    def preamble(self, ours: Request) -> Request:
        return {**ours, "messages": []}  # It has its own instructions.

    def maker(self, suite: Suite) -> str:
        return digest(self.name, suite.system)

    def guards(self, suite: Suite, step_aside: StepAside) -> list[Guard]:
        return [ReachGuard(suite)]

    async def act(self, job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
        stored = cache.usable(await cache.load(job.key), job.model)
        replies = AgentReplies(job, cache, stored, pays_for_any_change=self.pays_for_any_change)
        run = OwnAgentRun(self.function, job, session, execution.trial, replies)
        try:
            await run.run()
        finally:
            execution.diverged, execution.seen = replies.diverged, _Reach(run.sent_our_tools, run.failed_at_the_start)


class ReachGuard(Guard):
    """Finds an agent that no level reaches, which would give a flat curve."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._has_sent_our_tools = False
        self._unreached: list[Trial] = []

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        execution = await run(job, act)
        reach = execution.seen or _Reach()
        has_acted = execution.trial.status in ("ok", "max_steps", "agent_error") or reach.failed_at_the_start
        if reach.sent_our_tools:
            self._has_sent_our_tools = True
        elif has_acted and not execution.cut_short_by:
            self._unreached.append(execution.trial)
        if len(self._unreached) >= TRIALS_WITHOUT_OUR_TOOLS:
            self.end()
        return execution

    def end(self) -> None:
        """Raise unless a level has reached some trial."""
        if self._has_sent_our_tools or not self._unreached:
            return
        if not any(trial.steps for trial in self._unreached):
            raise AgentMistake(
                f"The agent never called its address, so no level could reach it. {self._unreached[0].error or ''}\n"
                "Make its client inside your function, with base_url=trial.base_url and api_key=trial.api_key."
            )
        names = ", ".join(tool.name for tool in self._suite.all_tools[:5])
        raise AgentMistake(
            f"The agent's requests hold none of the suite's tools ({names}), so every level would read alike. "
            "Give the agent those tools under the same names, as native tools and not as text in its prompt."
        )
