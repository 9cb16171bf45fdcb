"""Promptulate's `ToolAgent`, as a thin door onto the one loop."""

from __future__ import annotations

import contextlib
import queue
import re
import uuid
from collections.abc import Callable
from typing import Any

from corral_nb.agent.formats.registry import get_format
from corral_nb.agent.loop import Job
from corral_nb.background import submit
from corral_nb.models.model import Model, as_model
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.study.trial import Execution, in_our_loop, run_trial
from corral_nb.suites.suite import Suite, require_count
from corral_nb.suites.task import Call, Task
from corral_nb.tools.levels import Level, as_variant
from corral_nb.tools.tool import Tool, as_tools
from corral_nb.tools.toolset import ToolSet

_TERMINAL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class ToolAgent:
    """Answers questions with tools.

    Args:
        tools: Functions, tools or `ToolMessage` classes.
        model: Anything that `cn.Model` takes, or a `cn.Model`. `local` runs at temperature 0 here.
        format: By default xml if a tool is an `XMLToolMessage`, and otherwise react.
        level: How much of the docstrings the model is shown.
        setup: Gives the tools' hidden arguments, as a suite's does.
        max_steps: Requests allowed for a question.
        timeout: Seconds allowed for each request and each tool call.
    """

    def __init__(
        self,
        tools: Any,
        *,
        model: Any = "local",
        format: str | None = None,
        level: Level = "comprehensive",
        setup: Callable[[Task], Any] | None = None,
        max_steps: int = 10,
        timeout: float = 120,
    ) -> None:
        require_count("max_steps", max_steps)
        if model == "local":  # One answer is wanted and no sample, and at 0.7 it often strays from the format.
            model = Model("local", temperature=0)
        self.tools, self.model, self.level = as_tools(tools), as_model(model), as_variant(level)
        self.format = get_format(format or ("xml" if any(tool.prefers_xml for tool in self.tools) else "react")).name
        self.setup, self.max_steps, self.timeout = setup, max_steps, timeout

    def _hint(self, tools: list[Tool]) -> list[dict[str, str]]:
        """Small models copy the worked example's dummy tool. This is no ablation, so it may show the real ones."""
        if self.format == "native":
            return []
        calls = [Call(tool.name, dict.fromkeys(tool.parameters["required"], "...")) for tool in tools]
        shapes = get_format(self.format).write(calls, {tool.name: tool for tool in tools})["content"]
        return [
            {"role": "system", "content": f"That tool is not real. Call a real one, with your own values:\n{shapes}"}
        ]

    def run(self, question: str) -> str:
        """Return the answer, printing each thought, action and observation on the way."""
        toolset, format = ToolSet(self.tools, self.level), get_format(self.format)
        offered = list(toolset.offered.values())
        task = Task("question", [*self._hint(offered), *Task("question", question).messages])
        suite = Suite("agent", tools=toolset.real, tasks=[task], scorer=lambda attempt: 1.0, setup=self.setup)
        suite.check_runnable()
        self.model.prepare(native=self.format == "native")
        # Printed from this thread: in Jupyter, another thread's output can land in the wrong cell.
        events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        preamble = format.preamble(offered, self.level)
        job = Job(
            suite,
            task,
            toolset.real,
            self.model,
            format,
            preamble,
            self.max_steps,
            self.timeout,
            key="",
            sample=uuid.uuid4().hex,
            toolset=toolset if self.level.changes_the_set else None,
            on_event=events.put,
            secrets=self.model.secrets.union(*(tool.secrets for tool in toolset.real)),
        )
        _show("User", question)
        future = submit(_run(job))
        try:
            while not (future.done() and events.empty()):
                with contextlib.suppress(queue.Empty):
                    _show(*events.get(timeout=0.05))
        finally:
            future.cancel()
        trial = future.result().trial
        if trial.status != "ok":
            reason = trial.error or f"It used all {self.max_steps} steps. Raise max_steps, or try a stronger model."
            raise RuntimeError(f"The agent gave no answer ({trial.status}). {reason}")
        _show("Agent Result", trial.answer)
        return trial.answer


async def _run(job: Job) -> Execution:
    async with job.suite.running():
        return await run_trial(job, in_our_loop, ReplyCache())


def _show(kind: str, value: Any) -> None:
    if value:
        text = f"{value.name} args: {value.arguments}" if isinstance(value, Call) else value
        print(f"[{kind}]", _TERMINAL_CODES.sub("", text))
