"""The guard that tells a tool which is down from one which was edited. An outage must not overturn a study."""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from functools import partial

from corral_nb.agent.loop import Job
from corral_nb.store.records import Trial
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.study.trial import Abandoned, Act, Execution, Guard, RunTrial, rehearse
from corral_nb.suites.repeated_calls import results_of
from corral_nb.suites.session import Observation, Session

MOST_WITNESSES = 20
_FAILURES = ("tool_error", "tool_timeout")
_CURE = "The stored scores stand. Run again once it works, or with replay=True if this change is meant."


class _NewFailure(Abandoned):
    """Its arguments are the tool's name and what the call gave."""


class BrokenToolGuard(Guard):
    """When a call fails, repeats stored calls of that tool which worked. If they all fail now, it stops the run."""

    def __init__(self, stored_jobs: Callable[[], AsyncIterator[Job]], stop: Callable[[str, str], None]) -> None:
        self._stored_jobs, self._stop = stored_jobs, stop
        self._witnesses: dict[str, list[Job]] = {}  # By tool: stored trials in which it worked.
        self._working: set[str] = set()
        self._down: set[str] = set()
        self._testing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        # A new trial's calls often fail through the model. A replay's are always tested: a tool may go down late.
        trusted = set() if job.stored else set(self._working)
        while True:
            execution = await run(job, partial(_until_a_new_failure, act, trusted))
            if not isinstance(execution.cut_short_by, _NewFailure):
                return execution
            tool, said = execution.cut_short_by.args
            if await self._is_down(tool, run):
                reason = f"{tool} now fails in calls that worked before, and in all that were tried ({said[:200]})"
                self._stop(reason, _CURE)
                return Execution(Trial("setup_error", error=f"{reason}. {_CURE}"))
            trusted.add(tool)

    async def _is_down(self, tool: str, run: RunTrial) -> bool:
        async def works_in(job: Job) -> bool:
            steps = (await run(job, _repeat_calls)).seen or ()
            calls = [call for step in steps for call in zip(step.sources, step.stored, step.fresh, strict=False)]
            return any(name == tool and not stored.error and not fresh.error for name, stored, fresh in calls)

        async with self._testing[tool]:
            if tool in self._down:
                return True
            if tool not in self._witnesses:
                self._witnesses[tool] = await self._find_witnesses(tool)
            if (witnesses := self._witnesses[tool]) and not await works_in(witnesses[0]):
                outcomes = await asyncio.gather(*map(works_in, witnesses[1:]))
                if not any(outcomes):
                    self._down.add(tool)
                    return True
                witnesses.insert(0, witnesses.pop(1 + outcomes.index(True)))
            self._working.add(tool)
            return False

    async def _find_witnesses(self, tool: str) -> list[Job]:
        """Each with other arguments, so that an edit which refuses only some values is not taken for an outage."""
        by_arguments: dict[str, Job] = {}
        async for job in self._stored_jobs():
            assert job.stored
            calls = [call for step in job.stored.steps for call in step["calls"]]
            worked = [call["arguments"] for call in calls if call["name"] == tool and call.get("error", "") is None]
            if worked:
                by_arguments.setdefault(json.dumps([job.task.id, worked], sort_keys=True), job)
            if len(by_arguments) == MOST_WITNESSES:
                break
        return list(by_arguments.values())


async def _until_a_new_failure(
    act: Act, trusted: Collection[str], job: Job, session: Session, cache: ReplyCache, execution: Execution
) -> None:
    def on_result(tool: str, result: Observation) -> None:
        if result.error not in _FAILURES or tool in trusted:
            return
        if not any(result in results_of(step) for step in (job.stored.steps if job.stored else ())):
            raise _NewFailure(tool, result.text)

    session.on_result = on_result
    await act(job, session, cache, execution)


async def _repeat_calls(job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
    await rehearse(job, session, cache, execution)
    raise Abandoned  # It need not be scored.
