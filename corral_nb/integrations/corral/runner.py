"""Corral's agents and runner, as thin doors onto `Study`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from corral_nb.integrations.corral.router import CorralRouter
from corral_nb.integrations.corral.suite import RemoteSuite
from corral_nb.models.model import DEFAULT_TEMPERATURE, Model
from corral_nb.study.study import Study
from corral_nb.suites.task import Task

if TYPE_CHECKING:
    from corral_nb.reporting.results import Results

_ANY_CREDIT = 1e-300  # Corral counts any score above 0 as a success.


class ReActAgent:
    """A model in the react format. `model` is anything that `cn.Model` takes, or a `cn.Model`."""

    format = "react"

    def __init__(
        self,
        model: Any = "openai/gpt-4o",
        max_iterations: int = 10,
        api_endpoint: str | None = None,
        system_prompt: str | None = None,
        temperature: float | None = DEFAULT_TEMPERATURE,
    ) -> None:
        self.model = model if isinstance(model, Model) else Model(model, api_base=api_endpoint, temperature=temperature)
        self.max_iterations, self.system_prompt = max_iterations, system_prompt


class ToolCallingAgent(ReActAgent):
    """A model in the native format."""

    format = "native"


@dataclass(frozen=True)
class BenchmarkResult:
    """Corral's figures, over the scored trials. `results` has everything else."""

    results: Results

    def average_score(self) -> float:
        """The mean score over the tasks."""
        return float(self.results.summary()["score"].iloc[0])

    def overall_success_rate(self) -> float:
        """The share of trials with a score above 0."""
        return self.overall_pass_at_k(1)

    def overall_pass_at_k(self, k: int) -> float:
        """The chance that at least one of `k` trials of a task succeeds."""
        return float(self.results.pass_at_k(k, threshold=_ANY_CREDIT)["pass_at_k"].iloc[0])

    def overall_pass_hat_k(self, k: int) -> float:
        """The chance that all of `k` trials of a task succeed."""
        return float(self.results.pass_at_k(k, threshold=_ANY_CREDIT)["pass_hat_k"].iloc[0])


class CorralRunner:
    """Runs an agent on the tasks of the Corral server that `interface` leads to."""

    def __init__(self, interface: CorralRouter, agent: ReActAgent) -> None:
        self.interface, self.agent = interface, agent

    def bench(
        self,
        task_ids: Iterable[str] | None = None,
        trials_per_task: int = 1,
        k_values: int | Iterable[int] | None = None,
        tool_verbosity: str | None = None,
    ) -> BenchmarkResult:
        """Run a study with one condition, in memory. Any k can be asked of the result; `k_values` is only checked."""
        if max([k_values] if isinstance(k_values, int) else k_values or [1]) > max(trials_per_task, 1):
            raise ValueError(f"k_values cannot exceed trials_per_task ({trials_per_task}). Run more trials.")
        agent, suite = self.agent, RemoteSuite(self.interface.base_url)
        suite = suite if task_ids is None else suite.select(task_ids)
        if agent.system_prompt:
            system = {"role": "system", "content": agent.system_prompt}
            suite.tasks = [Task(task.id, [system, *task.messages]) for task in suite.tasks]
        study = Study(
            suite,
            [agent.model],
            levels=[tool_verbosity or self.interface.default_verbosity],
            formats=[agent.format],
            repeats=trials_per_task,
            max_steps=agent.max_iterations,
            path=None,
        )
        return BenchmarkResult(study.run())
