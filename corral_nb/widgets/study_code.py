"""Python that runs the very study that the launcher describes, and shows no secret."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from corral_nb.models.model import Model
from corral_nb.study.study import Study
from corral_nb.widgets.choices import Choices

_WRITTEN_APART = ("suite", "models", "levels", "formats", "repeats", "path", "executor", "agent")


def callers_variables() -> Mapping[str, Any]:
    """The global variables of the notebook or script that called corral_nb, as they will be later too."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("corral_nb."):
        frame = frame.f_back
    return frame.f_globals if frame else {}


class _Names:
    """Names objects that code cannot spell out."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = dict(variables)
        self.missing: dict[str, str] = {}

    def holding(self, value: Any) -> str | None:
        return next((name for name, held in self._variables.items() if held is value and name[0] != "_"), None)

    def free(self, stem: str) -> str:
        """A name that holds nothing, so that the code cannot run or overwrite something else."""
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        return next(name for name in names if name not in self._variables and name not in self.missing)

    def placeholder(self, stem: str, meaning: str) -> str:
        name = self.free(stem)
        self.missing[name] = meaning
        return name


def study_code(choices: Choices, variables: Mapping[str, Any]) -> str:
    study, base = choices.study, choices.base
    names = _Names(variables)
    held = names.holding(base)

    def suite() -> str:
        known = names.holding(base.suite) or (held and f"{held}.suite") or base.suite.loaded_as
        whole = known or names.placeholder("suite", f"the suite {base.suite.name!r}")
        return whole if study.suite is base.suite else f"{whole}.sample({len(study.suite.tasks)})"

    def model(chosen: Model) -> str:
        given, changes = choices.origin_of(chosen)
        arguments = ", ".join(f"{name}={value!r}" for name, value in changes.items())
        return f"{given_model(given)}.replace({arguments})" if changes else given_model(given)

    def given_model(given: Model) -> str:
        if name := names.holding(given):
            return name
        code = given.code()
        if code and callable(given.name):  # The code calls a function by its own name, which may be another's here.
            function = re.split("[(,)]", code)[1]
            if not function.isidentifier() or variables.get(function, None if held else given.name) is not given.name:
                code = None
        if code:
            return code
        if held and given in base.models:
            return f"{held}.models[{base.models.index(given)}]"
        return names.placeholder("model", f"the model {given.label!r}")

    arguments = [
        suite(),
        f"models=[{', '.join(map(model, study.models))}]",
        f"levels=[{', '.join(level.code() for level in study.levels)}]",
        f"formats={study.formats!r}",
        f"repeats={study.repeats}",
        f"path={study.path and os.fspath(study.path)!r}",
    ]
    for name, parameter in inspect.signature(Study).parameters.items():
        if name not in _WRITTEN_APART and getattr(study, name) != parameter.default:
            arguments.append(f"{name}={getattr(study, name)!r}")
    for name, stem, meaning in [("executor", "client", "the Dask client"), ("agent", "agent", "your agent's function")]:
        if (value := getattr(study, name)) is not None:
            known = names.holding(value) or (held and f"{held}.{name}")
            arguments.append(f"{name}={known or names.placeholder(stem, meaning)}")
    # The code may read the first study, and must mean the same when it is run again.
    target = names.free("study") if held == "study" and any("study." in argument for argument in arguments) else "study"
    lines = [f"# First set `{name}` to {meaning}." for name, meaning in names.missing.items()]
    imports = ["import os"] if any("os.environ[" in argument for argument in arguments) else []
    if "cn" not in variables:
        imports.append("import corral_nb as cn")
    lines += [*imports, ""] if imports else []
    lines += [
        f"{target} = cn.Study(",
        *(f"    {argument}," for argument in arguments),
        ")",
        f"results = {target}.run()",
    ]
    return "\n".join(lines)
