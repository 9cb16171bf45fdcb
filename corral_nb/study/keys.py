"""What a study's keys rest on: its models, code and tasks as they are when it is planned.

docs/studies.md says what each key holds, and why.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from corral_nb.credentials import without_secrets
from corral_nb.models.model import Model, as_model
from corral_nb.study.fingerprint import Fingerprints, Variable, digest
from corral_nb.study.settings import Settings
from corral_nb.study.source import our_code
from corral_nb.suites.judge import Judge
from corral_nb.suites.task import Task
from corral_nb.tools.tool import Tool

# Data that a run itself changes, such as a counter or a cache, is no edit. This leads from a fingerprint after a run
# to the one before it. A new process starts from that data again, so nothing of this needs storing.
_as_before_runs: dict[str, str] = {}


def model_key(model: Model, fingerprint: Callable[[Any], str]) -> str:
    """Two functions may differ only in a file or a service that they read, so a function's label counts."""
    route = [fingerprint(model.name), model.label] if callable(model.name) else model.backend.identity()
    parameters = json.dumps(without_secrets(model.parameters), sort_keys=True, default=fingerprint)
    return digest(route, json.loads(parameters, parse_int=float))


def judges_of(scorer: Any, reader: Fingerprints | None = None) -> list[Judge]:
    """The scorer itself if it is one, and those that its variables hold."""
    return [each for each in (reader or Fingerprints()).values(scorer) if isinstance(each, Judge)]


class Snapshot:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._suite = settings, settings.suite
        self._reader = Fingerprints()
        self._taken: dict[int, tuple[Any, str]] = {}  # By id: the value, and its fingerprint.
        self._code: dict[tuple[Tool, ...], tuple[list[Any], str]] = {}
        self._shares_state: dict[tuple[Tool, ...], bool] = {}
        self.models = {model: model_key(model, self._fingerprint) for model in settings.models}
        scorer = self._fingerprint(self._suite.scorer)
        self.scoring = [digest(scorer, self._task(task)) for task in self._suite.tasks]
        models = [(judge.model, as_model(judge.model)) for judge in judges_of(self._suite.scorer, self._reader)]
        self.judges = [(given, model, model_key(model, self._fingerprint)) for given, model in models]
        self.every_model = [*settings.models, *(model for _, model in models)]
        self.has_function_models = any(callable(model.name) for model in self.every_model)

    def _fingerprint(self, value: Any) -> str:
        if id(value) not in self._taken:
            read = self._reader.of(value)
            self._taken[id(value)] = value, _as_before_runs.get(read, read)
        return self._taken[id(value)][1]

    def _task(self, task: Task) -> list[Any]:
        metadata = [[repr(name), self._reader.of(value)] for name, value in task.metadata.items()]
        return [self._reader.of(task.target), sorted(metadata)]

    def code(self, tools: tuple[Tool, ...]) -> str:
        """The digest of what turns replies into an attempt, with these tools."""
        if tools not in self._code:
            parts, settings = self._suite.what_runs(tools), self._settings
            limits = settings.max_steps, float(settings.timeout)
            self._code[tools] = parts, digest(our_code(), limits, [self._fingerprint(part) for part in parts])[:16]
        return self._code[tools][1]

    def can_rescore(self, tools: Sequence[Tool]) -> bool:
        """Whether a stored attempt has all that the scorer could read."""
        if self._suite.has_state(tools):
            return False
        if (tools := tuple(tools)) not in self._shares_state:
            parts, scorer = self._code[tools][0], self._suite.scorer
            self._shares_state[tools] = any(self._reader.share_state(scorer, part) for part in parts)
        return not self._shares_state[tools]

    @cached_property
    def _watched(self) -> list[Variable]:
        variables = self._reader.settings([value for value, _ in self._taken.values()])
        return list({(id(each.owner), each.name): each for each in variables}.values())

    def edited(self) -> str | None:
        """The name of a variable that something other than the study's own code has changed since, if any."""
        for index, then in enumerate(self._watched):
            if (now := Variable.read(then.owner, then.name)).value is then.value:
                continue
            # A cell that is run again makes new objects. That is no edit if they are as the old ones were, or are.
            reader = Fingerprints()
            if reader.of(now.value) not in (self._reader.of(then.value), reader.of(then.value)):
                return then.name
            self._watched[index] = now
        return None

    def note_what_the_run_changed(self) -> None:
        if self._settings.executor is not None or self.edited():  # A worker changes only its own copy.
            return
        reader = Fingerprints()
        for value, before in self._taken.values():
            if (after := reader.of(value)) != before:
                _as_before_runs[after] = before
