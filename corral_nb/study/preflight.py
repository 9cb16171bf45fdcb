"""Before a plan runs: refuse what cannot work, get its models ready, and warn of what would mislead."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

from corral_nb.models.model import Model, as_model
from corral_nb.results.formatting import counted, listed
from corral_nb.study.estimate import VERSION_1_NOTE, caveats
from corral_nb.study.ledger import require_price
from corral_nb.study.plan import Plan
from corral_nb.suites.judge import Judge
from corral_nb.tools.lint import NATIVE_LIMIT


def make_ready(plan: Plan) -> None:
    """A first use of `local` downloads the model here."""
    plan.suite.check_runnable(executes_tools=plan.settings.agent.leaves_calls_to_us)
    with plan.settings.file.open() as earlier:  # A file that is no study is refused before any download.
        is_version_1, answered = earlier.version == 1, earlier.conversations()
    _prepare_models(plan, answered)
    plan.renew_model_keys()
    notes = [*_lint_notes(plan), *_long_descriptions(plan), *caveats(plan), *_twins(plan)]
    if is_version_1:
        notes.append(f"{VERSION_1_NOTE} This run upgrades it, and its earlier plans stay whole.")
    for note in notes:
        warnings.warn(note, stacklevel=5)


def _prepare_models(plan: Plan, answered: set[str]) -> None:
    """Only those that have a trial to start, so that a replay needs no download and no key."""
    settings = plan.settings
    for model in settings.models:
        conditions = [index for index, condition in enumerate(plan.conditions) if condition.model is model]
        if any(slot.key not in answered for slot in plan.slots(conditions, plan.order)):
            model.prepare(native="native" in settings.formats)
        require_price(model, settings.max_cost)
    if isinstance(judge := plan.suite.scorer, Judge):
        grading_model = as_model(judge.model)
        grading_model.prepare(native=False)
        require_price(grading_model, settings.max_cost)


def _lint_notes(plan: Plan) -> Iterator[str]:
    """Of every mistake, and of a routine finding only where it bears on this study."""
    settings = plan.settings
    if settings.kind in ("search", "sealed test"):  # It has many plans, and lints what it writes.
        return
    tagged = {level.level for level in settings.levels if not level.has_changes} - {"minimal", "full"}
    matters = {"flat-levels"} if len(tagged) > 1 else set()
    findings = [found for found in plan.suite.lint() if found.severity == "mistake" or found.code in matters]
    if findings:
        findings.sort(key=lambda found: found.severity != "mistake")
        yield f"cn.lint(suite) has {counted(len(findings), 'finding')} for this study. The first: {findings[0]}"


def _long_descriptions(plan: Plan) -> Iterator[str]:
    """Of the tools as this study sends them, since lint names every level."""
    too_long: dict[tuple[str, str], None] = {}
    for condition, preambles in zip(plan.conditions, plan.preambles, strict=True):
        for request in {preamble.digest: preamble.request for preamble in preambles}.values():
            for tool in request.get("tools", ()):
                if len(tool["function"].get("description", "")) > NATIVE_LIMIT:
                    too_long[tool["function"]["name"], condition.level.name] = None
    if too_long and plan.settings.kind not in ("search", "sealed test"):
        where = listed(f"{tool} at {level}" for tool, level in too_long)
        yield f"Some providers have refused a native description of over {NATIVE_LIMIT:,} characters: {where}."


def _twins(plan: Plan) -> Iterator[str]:
    """A gateway may choose the model by a key, which no trial's key can hold."""
    first: dict[str, Model] = {}
    for model, key in plan.model_keys.items():
        if first.setdefault(key, model) is not model:
            yield (
                f"{first[key].label} and {model.label} differ at most in their credentials, so they share their "
                "trials. If a key chooses the model, give each another name or a header of its own."
            )
