"""The search for a higher score: a writer proposes a sentence for each fault, and one that helps is kept."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from corral_nb.improving.diagnosis import Fault, describe_failure, find_faults, scored_by
from corral_nb.improving.editable_tools import Versions
from corral_nb.improving.leakage import copied_from, without_examples
from corral_nb.improving.proposal import Proposal, mentions, read_proposal, said_in
from corral_nb.improving.scored_trials import ScoredTrial, TrialsByTask, tasks_that_use
from corral_nb.improving.search import Search, gains_of, is_gain
from corral_nb.tools.kept_sentences import removable
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import Sentence, sentences
from corral_nb.tools.tags import find_tags
from corral_nb.tools.tool import Tool

MOST_FAILURES_SHOWN = 6
LONGEST_SENTENCE = 500

_REQUEST = """An agent reads this documentation of a tool:

{documentation}

{complaint}

{failures}

{tried}Write one sentence to add to the documentation. {aim} It must hold for new requests too, so give the general \
rule. {replacing}Reply with the sentence alone."""
_OWN_EXAMPLES = "Do not repeat the requests or their right values; if you give an example, make up a new one."
# Each round asks in another way, since a writer that is asked the same again tends to write the same again.
_AIMS = (
    (
        "It must name `{argument}` and say exactly how to write its value: the unit, code or format. " + _OWN_EXAMPLES,
        "It must say what the agent did not know about `{tool}`: when to call it, or how. " + _OWN_EXAMPLES,
    ),
    (
        "It must name `{argument}` and say what all the right values have in common, with one example.",
        "It must say what these requests have in common, and whether and how to call `{tool}` for such a one.",
    ),
    (
        "It must name `{argument}` and say what turns each wrong value into the right one.",
        "It must name the agent's mistake with `{tool}`, and say what to do instead.",
    ),
)
_REPLACING = """

{numbered}

If one of these numbered sentences is wrong, begin with "Replace" and its number, as in "Replace 1:". """


def rewrite(search: Search, writer: Any) -> Versions:
    return _Rewriting(search, writer).run()


class _Try(NamedTuple):
    """How a proposal did on the open tasks."""

    helps: bool
    gains: pd.Series
    trials: TrialsByTask


class _Rewriting:
    def __init__(self, search: Search, writer: Any) -> None:
        self.search, self.writer, self.level = search, writer, search.documentation.level
        self.kept: Versions = {}
        self.latest = dict(search.at_start)  # Each task's trials when it last ran with a kept change.
        self.rejected: dict[Fault, list[str]] = {}

    def run(self) -> Versions:
        search = self.search
        for round_ in range(len(_AIMS)):
            for fault in find_faults(self.latest, search.suite):
                failures = find_faults(self.latest, search.suite).get(fault)  # An earlier change may have cured it.
                if failures and fault.tool in search.documentation.editable:
                    self.treat(fault, failures, round_)
        if not self.kept:
            return {}
        gains = gains_of(search.run(self.kept, search.tasks, "all changes"), search.at_start, search.tasks)
        if not is_gain(gains):
            search.undo()
        search.note("", "All kept changes together", "kept" if is_gain(gains) else "no gain", gains)
        return self.kept if is_gain(gains) else {}

    def treat(self, fault: Fault, failures: list[ScoredTrial], round_: int) -> None:
        proposal = self.propose(fault, failures, round_)
        if objection := self.objection(proposal):
            self.reject(fault, proposal, objection, None)
            return
        tasks = {*tasks_that_use(self.latest, fault.tool), *(trial.task.id for trial in failures)}
        if proposal.replaced and not fault.argument:
            # Here the writer may name any sentence, and a small one names true ones. So the loss must help too.
            added = replace(proposal, replaced=None)
            if not self.objection(added) and not self.beats(proposal, added, tasks):
                proposal = added
        tried = self.try_out(proposal, tasks)
        if not tried.helps:
            self.reject(fault, proposal, "no gain", tried.gains)
            return
        # No pattern tells a writer's talk from its sentence. But talk does not help.
        for part in reversed(proposal.parts()):
            shorter = proposal.without(part)
            if not self.objection(shorter) and not self.beats(proposal, shorter, tasks):
                tried_shorter = self.try_out(shorter, tasks)
                if tried_shorter.helps:
                    proposal, tried = shorter, tried_shorter
        self.search.note(fault.tool, str(proposal), "kept", tried.gains)
        self.kept, self.latest = self.versions(proposal), {**self.latest, **tried.trials}

    def propose(self, fault: Fault, failures: list[ScoredTrial], round_: int) -> Proposal:
        tool = self.kept.get(fault.tool, self.search.documentation.editable[fault.tool])
        replaceable = _about(tool, fault.argument, self.level)
        request = self.request(tool, fault, failures, replaceable, round_)
        text, number = read_proposal(said_in(self.search.steps.ask(self.writer, request, round_)))
        if self.copied(text, tool):  # The rule may be right without its example.
            text = without_examples(text) or text
        replaced = replaceable[number - 1] if 1 <= number <= len(replaceable) else None
        return Proposal(tool, fault.argument, self.level, text, replaced)

    def request(
        self, tool: Tool, fault: Fault, failures: list[ScoredTrial], replaceable: list[Sentence], round_: int
    ) -> str:
        for_argument, for_tool = _AIMS[round_]
        if fault.argument:
            complaint, aim = f"It gave the argument `{fault.argument}` wrongly:", for_argument
        else:
            complaint, aim = "It failed at these requests:", for_tool
        # A small model copies what it is shown, so only the last round shows what was rejected.
        rejected = "\n".join(self.rejected.get(fault, ())) if round_ == len(_AIMS) - 1 else ""
        numbered = "\n".join(f"{number}. {sentence.text}" for number, sentence in enumerate(replaceable, 1))
        shown = [describe_failure(trial, tool, fault.argument) for trial in failures[:MOST_FAILURES_SHOWN]]
        return _REQUEST.format(
            documentation=tool.render(self.level),
            complaint=complaint,
            failures="\n\n".join(shown),
            tried=f"These sentences were rejected. Write a different one.\n{rejected}\n\n" if rejected else "",
            aim=aim.format(argument=fault.argument, tool=tool.name),
            replacing=_REPLACING.format(numbered=numbered) if replaceable else "",
        )

    def objection(self, proposal: Proposal) -> str | None:
        """Why it is not worth a trial, if so."""
        text, before = proposal.text, proposal.tool.render(self.level)
        if not text or len(text) > LONGEST_SENTENCE:
            return "empty, cut off or too long"
        if text in " ".join(before.split()):
            return "already there"
        if copied := self.copied(text, proposal.tool):
            return f"copies a task: {copied}"
        is_plain = text.isprintable() and not find_tags(text)[0] and text in proposal.edited.render(self.level)
        if not is_plain or not self.search.documentation.can_test(proposal.edited):
            return "not plain text"
        if mistake := proposal.new_mistake(self.search.suite.all_tools):
            return f"fails lint: {mistake}"
        return None

    def copied(self, text: str, tool: Tool) -> str | None:
        results = {
            task: " ".join(turn.text for trial in trials for turn in trial.transcript.turns if turn.kind == "result")
            for task, trials in self.latest.items()
        }
        return copied_from(self.search.suite, text, tool.render(self.level), results)

    def reject(self, fault: Fault, proposal: Proposal, reason: str, gains: pd.Series | None) -> None:
        self.search.note(fault.tool, str(proposal), reason, gains)
        self.rejected.setdefault(fault, []).append(f"- {proposal.text[:LONGEST_SENTENCE]} ({reason})")

    def versions(self, proposal: Proposal) -> Versions:
        return {**self.kept, proposal.tool.name: proposal.edited}

    def trials_with(self, proposal: Proposal, tasks: set[str]) -> TrialsByTask:
        return self.search.run(self.versions(proposal), tasks, proposal.tool.name)

    def beats(self, one: Proposal, other: Proposal, tasks: set[str]) -> bool:
        return is_gain(gains_of(self.trials_with(one, tasks), self.trials_with(other, tasks), tasks))

    def try_out(self, proposal: Proposal, own_tasks: set[str]) -> _Try:
        tried = self.try_on(proposal, own_tasks)
        if tried.helps and not proposal.argument:  # What says when to call a tool can draw calls from the others.
            return self.try_on(proposal, set(self.search.tasks))
        return tried

    def try_on(self, proposal: Proposal, tasks: set[str]) -> _Try:
        before, after = self.search.baseline(self.kept, tasks), self.trials_with(proposal, tasks)
        gains = gains_of(after, before, tasks)
        helps = is_gain(gains)
        if not helps and proposal.argument and gains.sum() >= 0:
            # Where two arguments are wrong, mending the first raises no score yet.
            fault, suite = Fault(proposal.tool.name, proposal.argument), self.search.suite
            helps = is_gain(gains_of(scored_by(fault, after, suite), scored_by(fault, before, suite), after))
        return _Try(helps, gains, after)


def _about(tool: Tool, argument: str | None, level: Variant) -> list[Sentence]:
    """The shown sentences that could have misled. A wrong value is no reason to lose the one that opens the text."""
    shown = sentences(tool, level)
    if argument is None:
        return shown
    of_tool = [sentence for sentence in removable(tool, level) if not sentence.arguments]
    own = [sentence for sentence in shown if argument in (name.partition(".")[0] for name in sentence.arguments)]
    return [sentence for sentence in of_tool if mentions(sentence.text, argument)] + own
