"""A suite: tools, tasks and a scorer."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import inspect
import json
import random
import warnings
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from corral_nb.suites.judge import Judge
from corral_nb.suites.schedule import Schedule
from corral_nb.suites.targets import read_calls
from corral_nb.suites.task import Attempt, Call, Task
from corral_nb.tools.levels import Variant, tool_names
from corral_nb.tools.lint import Finding, lint
from corral_nb.tools.prose import check_replacement
from corral_nb.tools.tool import Tool, as_tool, as_tools, require_unique, resources_of
from corral_nb.tools.toolset import ToolSet, check_names

MODES = ("agent", "first_reply")


class Suite:
    """Tools, tasks and a scorer.

    Args:
        name: Shown with the results.
        tools: Tools, plain functions or `ToolMessage` classes.
        tasks: The tasks.
        scorer: Takes an attempt and returns a score from 0 to 1, or a score and its reason. See `cn.scorers`.
        setup: Takes the task and returns or yields a dict of hidden arguments, fresh for each trial.
            Code after a `yield` is the teardown, and always runs.
        mode: `agent` runs the loop. `first_reply` scores the calls of the first reply, and executes none of them.
        lookups: Tools that may be called on the way. They run in both modes, and are no wrong calls.
        system: Starts the system message, before the tools' documentation. An MCP server's instructions follow it.
        version: Kept in the study file. Files with different versions of a suite are not joined.
        max_concurrency: The most trials that may run at once.
    """

    # A subclass may say otherwise.
    schedule = Schedule()
    can_vary = True  # Whether its tools can be shown in any variant, and not only as `tools_at` gives them.
    prompt_varies = False  # Whether `messages_for` may give each trial of a task another prompt.
    keeps_trials_apart = False  # Whether it is known that no trial can disturb another.
    cancel_grace_seconds = 3.0  # How long a cancelled trial's teardown waits for a call under way.
    before_run: Callable[[], None] | None = None  # A suite file puts its folder first on the import path.
    selected_from: Suite | None = None  # The whole, if this has only some of its tasks.
    lookups: tuple[str, ...] = ()
    _loaded: tuple[str, list[Any]] | None = None
    secrets: frozenset[str] = frozenset()  # Any beside its tools' own, such as its server's.

    def __init__(
        self,
        name: str,
        *,
        tools: Any = (),
        tasks: Iterable[Task],
        scorer: Callable[[Attempt], Any],
        setup: Callable[[Task], Any] | None = None,
        mode: str = "agent",
        lookups: Any = (),
        system: str | None = None,
        version: str | int | None = None,
        max_concurrency: int | None = None,
    ) -> None:
        self.name, self.tools, self.tasks = name, list(as_tools(tools)), list(tasks)
        self.scorer, self.setup, self.mode = scorer, setup, mode
        self.system, self.version, self.max_concurrency = system, version, max_concurrency
        if not isinstance(system, str | None):
            raise TypeError(f"system is the text of the system message, not a {type(system).__name__}.")
        if mode not in MODES:
            raise ValueError(f"No mode {mode!r}. Choose from: {', '.join(MODES)}.")
        if not self.tasks:
            raise ValueError(f"The suite {name!r} is empty. Give it tasks, from cn.Task or cn.read_tasks.")
        if strays := [task for task in self.tasks if not isinstance(task, Task)]:
            raise TypeError(f"{strays[0]!r} is no task. Make one with cn.Task(id, prompt, target=...).")
        require_unique("task id", [task.id for task in self.tasks])
        require_one_argument(scorer, "The scorer", "the attempt, as in cn.scorers.exact or cn.scorers.number()")
        if setup is not None:
            require_one_argument(setup, "The setup", "the task")
        if max_concurrency is not None:
            require_count("max_concurrency", max_concurrency)
        self.lookups = tuple(sorted(set(tool_names(lookups))))
        names = list(dict.fromkeys(tool.name for tool in self._given_tools))
        if unknown := [lookup for lookup in self.lookups if lookup not in names]:
            raise ValueError(f"lookups names no tool {unknown[0]!r}. Choose from: {', '.join(names)}.")
        for resource in resources_of(self._given_tools):
            for instructions in resource.instructions:
                if instructions not in (self.system or ""):
                    self.system = f"{self.system}\n\n{instructions}" if self.system else instructions

    @property
    def loaded_as(self) -> str | None:
        """The call that gives this suite, for showing code. None if there is none, or the suite has changed since."""
        return self._loaded[0] if self._loaded and self._loaded[1] == self._parts() else None

    @loaded_as.setter
    def loaded_as(self, call: str | None) -> None:
        self._loaded = (call, self._parts()) if call else None

    def _parts(self) -> list[Any]:
        options = [self.name, self.scorer, self.setup, self.mode, self.system, self.version, self.max_concurrency]
        return [*options, self.lookups, *self.tools, *self.tasks]

    @property
    def scorer_name(self) -> str:
        return getattr(self.scorer, "__name__", type(self.scorer).__name__)

    @property
    def trusts_stored_trials(self) -> bool:
        """Whether those of its name and version hold without a replay."""
        return False

    @property
    def executes_calls(self) -> bool:
        return self.mode == "agent" or bool(self.lookups)

    def executed(self, tools: Iterable[Tool]) -> list[Tool]:
        """Those of the tools that a trial may run."""
        return [tool for tool in tools if self.mode == "agent" or tool.name in self.lookups]

    @property
    def may_read_leftovers(self) -> bool:
        """Whether the scorer could see what another trial's tools left."""
        is_ours = self.has_pure_scorer or isinstance(self.scorer, Judge)
        return self.executes_calls and self.setup is None and not is_ours

    @property
    def has_pure_scorer(self) -> bool:
        """Those of `cn.scorers`, but for the judge, read nothing but the attempt and never wait."""
        scorer = getattr(self.scorer, "func", self.scorer)  # A partial's.
        return getattr(scorer, "__module__", None) == "corral_nb.scorers" and not hasattr(scorer, "__wrapped__")

    @property
    def all_tools(self) -> list[Tool]:
        """Every tool that some task is offered."""
        return list(dict.fromkeys(tool for task in self.tasks for tool in self.tools_for(task)))

    @property
    def _given_tools(self) -> list[Tool]:
        """As `all_tools`, but it asks no server."""
        return [*self.tools, *(tool for task in self.tasks for tool in task.tools or ())]

    def groups(self) -> dict[str, list[Task]]:
        """The tasks that count as one, by name. A task with no group is its own, together with its copies."""
        groups: dict[str, list[Task]] = {}
        first_copies: dict[bytes, str] = {}
        given = {task.group for task in self.tasks}
        prompts = Counter(str(task.prompt) for task in self.tasks if task.group is None)
        for task in self.tasks:
            name = task.id if task.group is None else task.group
            if task.group is None and prompts[str(task.prompt)] > 1:
                name = first_copies.setdefault(self.content_of(task), task.id)
            if task.group is None and name in given:
                name = f"task {name}"
            groups.setdefault(name, []).append(task)
        return groups

    def group_names(self) -> dict[str, str]:
        """By each task's id, the name of its group."""
        return {task.id: name for name, tasks in self.groups().items() for task in tasks}

    def content_of(self, task: Task) -> bytes:
        """A digest of all but its id. Metadata counts only where the user's own code may read it."""
        is_read = self.setup is not None or not self.has_pure_scorer
        tools = [(tool.name, tool.docstring, tool.parameters) for tool in task.tools or ()]
        content = [task.prompt, task.target, tools, task.metadata if is_read else None]
        try:
            return hashlib.sha256(json.dumps(content, default=repr).encode()).digest()
        except (TypeError, ValueError):  # A key that is no text, or a cycle.
            return task.id.encode(errors="replace")

    def tools_for(self, task: Task) -> Sequence[Tool]:
        return self.tools if task.tools is None else task.tools

    def right_calls(self, task: Task, made: Sequence[Call] = ()) -> list[Call] | None:
        """The calls that the target asks for, or None if it is no call. Of several answers, the nearest to `made`."""
        if own_reader := getattr(self.scorer, "right_calls", None):
            return own_reader(task, made)
        try:
            return read_calls(task, self.tools_for(task))
        except ValueError:
            return None

    def lookups_for(self, task: Task) -> frozenset[str]:
        """Those whose calls do not count for this task. One that its target calls is judged as any other tool."""
        return frozenset(self.lookups) - self._target_tools(task) if self.lookups else frozenset()

    def is_looking_up(self, task: Task, steps: Sequence[Mapping[str, Any]]) -> bool:
        """In first_reply mode: whether the last of a trial's steps is only on the way to the reply that is scored."""
        last = {call["name"] for call in steps[-1]["calls"]}
        if not last:  # A user's own agent may first call a tool of its own, such as a handoff.
            return "own_calls" in steps[-1] and not steps[-1]["error"]
        if steps[-1]["error"] or not last <= set(self.lookups):
            return False
        wanted, called = self._target_tools(task), {call["name"] for step in steps for call in step["calls"]}
        return not (wanted and wanted <= called)  # Else the task asked for these very lookups.

    def _target_tools(self, task: Task) -> set[str]:
        return {call.name for call in self.right_calls(task) or ()}

    def tools_at(self, task: Task, level: Variant) -> Sequence[Tool]:
        """The tools to render at a level."""
        return self.tools_for(task)

    def messages_for(self, task: Task, state: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The task as it is put, once the trial is set up."""
        return task.messages

    def forfeit(self, state: Mapping[str, Any]) -> None:
        """Learn that a trial scores 0 through the agent's own failure, without the scorer being asked."""

    def has_state(self, tools: Sequence[Tool]) -> bool:
        """Whether a trial has a state of its own, which a scorer may read and only a replay brings back."""
        has_setup = self.setup is not None or any(hasattr(tool.message_class, "setup") for tool in tools)
        return has_setup or any(resource.keeps_state for resource in resources_of(self.executed(tools)))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Held for as long as a run lasts."""
        if self.before_run:
            self.before_run()
        async with contextlib.AsyncExitStack() as stack:
            for resource in resources_of(self._given_tools):
                await stack.enter_async_context(resource.for_run())
            yield

    def lint(self) -> list[Finding]:
        """What `cn.lint` finds in its tools."""
        return lint(self)

    def require_can_vary(self, consequence: str) -> None:
        if not self.can_vary:
            raise ValueError(f"{self.name} renders its own tools, so {consequence}")

    def check_variant(self, variant: Variant) -> None:
        """Raise if the suite cannot show it, and warn if it changes nothing."""
        if not variant.has_changes:
            return
        self.require_can_vary(f"it cannot show the variant {variant.name!r}. Use levels.")
        tools = self.all_tools
        for tool in tools:
            check_replacement(tool, variant)
        if self.selected_from:  # A variant of the whole suite may name a tool that none of these tasks is offered.
            tools = list(dict.fromkeys(tools + self.selected_from.all_tools))
        check_names(variant, tools)
        if variant.changes_the_set:
            for offered in {tuple(self.tools_for(task)) for task in self.tasks}:
                ToolSet(offered, variant)  # It refuses two of one name.
            self._check_executable(self.executed(map(as_tool, variant.extra)))
            return
        has_same_system = variant.system_message(self.system) == (self.system or "")
        if has_same_system and all(tool.schema(variant) == tool.schema(variant.level) for tool in tools):
            warnings.warn(f"The variant {variant.name!r} changes nothing: it reads as {variant.level}.", stacklevel=3)

    def check_runnable(self, *, executes_tools: bool = True) -> None:
        """Raise for what would fail in every trial, before any is paid for."""
        if check_task := getattr(self.scorer, "check_task", None):
            for task in self.tasks:
                check_task(task, self.tools_for(task))
        if check_tools := getattr(self.scorer, "check_tools", None):
            check_tools(self.all_tools)
        self._check_executable(self.executed(self.all_tools) if executes_tools else [])

    def _check_executable(self, executed: list[Tool]) -> None:
        for resource in resources_of(executed):
            resource.check(has_setup=self.setup is not None)
        for tool in executed:
            if tool.function is None:
                cure = "take it out of lookups" if self.mode == "first_reply" else 'use mode="first_reply"'
                raise ValueError(f"{tool.name} has no body to run. Give the function, or {cure}.")
            if tool.required_hidden_args and self.setup is None and not hasattr(tool.message_class, "setup"):
                names = ", ".join(tool.required_hidden_args)
                raise ValueError(f"{tool.name} has hidden arguments ({names}). Give a setup that returns them.")

    def sample(self, count: int, *, seed: int = 0) -> Self:
        """The suite with a seeded sample of its tasks, in whole groups. A larger sample contains a smaller one."""
        require_count("The number of tasks", count)
        groups, chosen = list(self.groups().values()), list[str]()
        for group in random.Random(seed).sample(groups, len(groups)) if self.schedule.are_independent else groups:
            if len(chosen) < count:
                chosen += [task.id for task in group]
        smaller = self.select(chosen)
        arguments = f"{count}, seed={seed}" if seed else f"{count}"
        smaller.loaded_as = self.loaded_as and f"{self.loaded_as}.sample({arguments})"
        return smaller

    def select(self, task_ids: Iterable[str | int] | str | int) -> Self:
        """The suite with only these tasks, or only this one."""
        ids = task_ids if isinstance(task_ids, Iterable) and not isinstance(task_ids, str) else [task_ids]
        wanted, known = set(map(str, ids)), [task.id for task in self.tasks]
        if not wanted or not wanted <= set(known):
            fault = f"No task {min(wanted - set(known))!r}" if wanted else "No task is chosen"
            choices = [*known[:20], "..."] if len(known) > 20 else known
            raise ValueError(f"{fault}. Choose from: {', '.join(choices)}.")
        smaller = copy.copy(self)
        smaller.tasks = [task for task in self.tasks if task.id in wanted]
        smaller.selected_from = self.selected_from or self
        smaller.loaded_as = self.loaded_as and f"{self.loaded_as}.select({[task.id for task in smaller.tasks]!r})"
        return smaller

    def __repr__(self) -> str:
        return f"<Suite {self.name}: {len(self.tasks)} tasks, {len(self.all_tools)} tools, {self.mode} mode>"


def require_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")


def require_one_argument(function: Any, what: str, argument: str) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TypeError(f"{what} must be a function of one argument: {argument}.") from None
