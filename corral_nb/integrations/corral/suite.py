"""A Corral server as a suite. Its setup opens a trial there, its tools call there, and its scorer submits."""

from __future__ import annotations

import contextlib
import graphlib
import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from corral_nb.credentials import address_without_credentials
from corral_nb.integrations.corral.router import CorralRouter, ServerError, task_route
from corral_nb.suites.schedule import Schedule
from corral_nb.suites.session import Observation
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Attempt, Task
from corral_nb.tools.adapters.dialects import JSON_TYPES, PYTHON_TYPES
from corral_nb.tools.adapters.listed_arguments import type_schema
from corral_nb.tools.levels import Level, Variant
from corral_nb.tools.lint import Finding
from corral_nb.tools.outage import Outage
from corral_nb.tools.schemas import Schema, transform
from corral_nb.tools.tool import Tool

_KINDS = {"invalid_tool": "unknown_tool", "invalid_args": "bad_arguments"}


@dataclass
class _LiveTrial:
    router: CorralRouter
    route: str
    prompt: Any = None
    submitted: bool = False
    forfeited: bool = False

    def execute(self, name: str, arguments: dict[str, Any]) -> Observation:
        with _not_the_agents_fault():
            try:
                response = self.router.execute_at(self.route, name, arguments)
            except ServerError as error:
                if error.status not in (400, 422):
                    raise
                # Corral answers so for an argument of the wrong type, and its own client shows that to the agent.
                return Observation(f"Error: {error.detail}", "bad_arguments")
        if not response.success:
            return Observation(f"Error: {response.error}", _KINDS.get(response.status, "tool_error"))
        return Observation(response.result if isinstance(response.result, str) else json.dumps(response.result))


@contextlib.contextmanager
def _not_the_agents_fault() -> Iterator[None]:
    try:
        yield
    except (ServerError, KeyError, TypeError) as error:
        raise Outage(f"The server failed: {error}") from error


class _RemoteTool(Tool):
    """The server has rendered it already, and checks its arguments itself."""

    def schema(self, level: Level) -> Schema:
        return {"name": self.name, "description": self.docstring, "parameters": self.parameters}

    def check(self, arguments: Mapping[str, Any]) -> None:
        pass

    def bind(self, arguments: Mapping[str, Any], state: Mapping[str, Any]) -> Callable[[], Any]:
        return partial(state["trial"].execute, self.name, arguments)


class _Chain(Schedule):
    """Each task may need what an earlier one left, so every round runs all of them in order."""

    are_independent = False

    def group_order(self, groups: list[list[int]], seed: int) -> list[list[int]]:
        return groups

    def trial_order(
        self, conditions: Sequence[int], tasks: Sequence[int], repeats: int, shuffler: random.Random, *, in_blocks: bool
    ) -> Iterator[tuple[int, int, int]]:
        for repeat in range(repeats):
            for condition in shuffler.sample(conditions, len(conditions)):
                yield from ((condition, task, repeat) for task in tasks)


class RemoteSuite(Suite):
    can_vary = False
    prompt_varies = True
    keeps_trials_apart = True
    cancel_grace_seconds = 120.0  # A server must see a call end before it is told to reset.

    def __init__(self, url: str, version: str | None = None) -> None:
        self.router = router = CorralRouter(url)
        self.secrets = router.secrets
        ids = router.get_available_tasks()
        if not isinstance(ids, list):
            raise ValueError(
                f"{address_without_credentials(url)} gave no list of tasks. Check that it is a Corral server."
            )
        self._needs: dict[str, list[str]] = router.send_if_supported("GET", "/dependency_graph") or {}
        chained = (router.send_if_supported("GET", "/dependency_chain") or {}).get("dependency_chain")
        is_chain = bool(chained) or any(self._needs.values())
        self._without_score: set[str] = set()  # Tasks whose latest trial an outage ended.
        serial = _serial_tasks(router)
        tasks = [Task(id, _messages(self._prompt_ahead(id))) for id in _dependencies_first(ids, self._needs)]
        if is_chain and version is not None:
            raise ValueError("This server's tasks depend on each other, so no trial can be reused. Leave out version.")
        probe = self._open_beside_others(ids[0]) if ids and not is_chain else None
        if probe:
            router.send("DELETE", probe)
        self._has_one_trial_a_task = not probe
        turns = {id: ("serial",) if id in serial else id for id in ids if id in serial or not probe}
        self.schedule = _Chain(turns) if is_chain else Schedule(turns)
        self._tools: dict[str, list[Tool]] = {}
        super().__init__(
            address_without_credentials(url),
            tasks=tasks,
            scorer=_submit,
            setup=self._trial,
            version=version,
            max_concurrency=1 if is_chain else None,
        )

    def _prompt_ahead(self, task_id: str) -> Any:
        if needs := self._needs.get(task_id):  # Asking for it now would fail.
            return f"(The server writes this prompt once {', '.join(needs)} has run.)"
        return self.router.get_task_prompt(task_id)

    def tools_for(self, task: Task) -> Sequence[Tool]:
        return self.tools_at(task, Variant("full"))

    def tools_at(self, task: Task, level: Variant) -> Sequence[Tool]:
        listed = self.router.get_available_tools_for_task(task.id, level.level)["tools"]
        listing = json.dumps(listed)
        if listing not in self._tools:
            self._tools[listing] = [_RemoteTool.from_schema(_as_json_schema(tool)) for tool in listed]
        return self._tools[listing]

    def messages_for(self, task: Task, state: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The trial's own prompt, which may name its workspace."""
        return [*task.messages[:-1], *_messages(state["trial"].prompt)]

    @property
    def trusts_stored_trials(self) -> bool:
        """A version is the user's word that the server has not changed."""
        return self.version is not None

    def content_of(self, task: Task) -> bytes:
        """The server may give two tasks the same prompt and different worlds."""
        return task.id.encode(errors="replace")

    def forfeit(self, state: Mapping[str, Any]) -> None:
        state["trial"].forfeited = True

    def lint(self) -> list[Finding]:
        return []

    def check_runnable(self, *, executes_tools: bool = True) -> None:
        chosen = {task.id for task in self.tasks}
        for task in self.tasks:
            if missing := set(self._needs.get(task.id, [])) - chosen:
                raise ValueError(f"The task {task.id} depends on {min(missing)}. Select that one too.")

    def _open_beside_others(self, task_id: str) -> str | None:
        opened = self.router.send_if_supported("POST", f"{task_route(task_id)}/trials", {})
        return opened and f"/trials/{opened['trial_runtime_id']}"

    def _trial(self, task: Task) -> Iterator[dict[str, Any]]:
        router = self.router
        self._without_score.add(task.id)
        if failed := self._without_score.intersection(self._needs.get(task.id, [])):
            raise Outage(f"It depends on {min(failed)}, which got no score in this round.")
        own_route = None if self._has_one_trial_a_task else self._open_beside_others(task.id)
        if not own_route and (router.get_task_status(task.id).get("tool_statistics") or {}).get("total_calls"):
            router.surrender_task(task.id)  # A client crashed here, and its state would leak into this trial.
        trial = _LiveTrial(router, own_route or task_route(task.id))
        try:
            router.send_if_supported("POST", f"{trial.route}/configure")
            trial.prompt = router.send("GET", f"{trial.route}/prompt")["prompt"]
            yield {"trial": trial}
        finally:
            if trial.submitted or trial.forfeited:
                self._without_score.discard(task.id)
            if own_route:
                router.send_if_supported("DELETE", own_route)
            elif not trial.submitted:
                router.surrender_task(task.id)


def _dependencies_first(ids: list[str], needs: Mapping[str, list[str]]) -> list[str]:
    if not any(needs.values()):
        return ids
    graph = graphlib.TopologicalSorter({id: [] for id in ids})  # Otherwise in the server's order.
    for id in ids:
        graph.add(id, *(need for need in needs.get(id, []) if need in ids))
    try:
        return list(graph.static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"The server's tasks depend on each other in a circle: {', '.join(error.args[1])}.") from None


def _serial_tasks(router: CorralRouter) -> set[str]:
    """Corral leaves it to the client to run these one at a time."""
    modes = router.send_if_supported("GET", "/concurrency") or {}
    has_workers = "process" in modes.values() and (router.send_if_supported("GET", "/trial_worker") or {}).get("active")
    return {task for task, mode in modes.items() if mode == "serial" or (mode == "process" and not has_workers)}


def _submit(attempt: Attempt) -> float:
    trial = attempt.state.get("trial")
    assert trial
    with _not_the_agents_fault():
        score = trial.router.end_at(f"{trial.route}/submit", {"answer": attempt.answer}).score
    trial.submitted = True
    return score


def _messages(prompt: Any) -> list[dict[str, Any]]:
    return [{"role": "user", "content": prompt}]


def _as_json_schema(tool: Schema) -> Schema:
    """The later generation's schemas have Python's names for some types, and require arguments that have a default."""
    if "function" not in tool:  # The earlier one lists its arguments, which any tool may do.
        return tool
    function = tool["function"]
    return {**function, "parameters": transform(function.get("parameters") or {}, _mended)}


def _mended(node: Schema) -> Schema:
    kind = node.get("type")
    if isinstance(kind, str) and kind.lower() not in (*JSON_TYPES, *PYTHON_TYPES):
        node = {**type_schema(node.pop("type")), **node}
    if isinstance(node.get("required"), list):
        properties = node.get("properties", {})
        with_default = [name for name, inner in properties.items() if isinstance(inner, dict) and "default" in inner]
        node["required"] = [name for name in node["required"] if name not in with_default]
    return node
