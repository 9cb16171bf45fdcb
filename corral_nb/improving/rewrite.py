"""The search for a higher score: a writer proposes a sentence for each fault, and one that helps is kept."""

from __future__ import annotations

import re
from typing import Any

from corral_nb.improving.blame import Fault, account_of, faults_in, scored_by
from corral_nb.improving.documentation import Versions
from corral_nb.improving.leakage import copied_from, without_examples
from corral_nb.improving.replies import said_in
from corral_nb.improving.search import Outcome, Outcomes, Search, exercising, gains_of, is_gain
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import DOCSTRING, Sentence, sentences, texts, with_texts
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
_REPLY = re.compile(r"(?is)\W*(?:replace (?P<number>\d{1,4})|add|(?:new )?sentence)[*_]*:[*_]*\s*(?P<text>.*)")


def rewrite(search: Search, writer: Any) -> Versions:
    return _Rewriting(search, writer).run()


class _Rewriting:
    def __init__(self, search: Search, writer: Any) -> None:
        self.search, self.writer, self.level = search, writer, search.documentation.level
        self.kept: Versions = {}
        self.latest = dict(search.at_start)  # Each task's trials when it last ran with a kept change.
        self.dropped: dict[Fault, list[str]] = {}

    def run(self) -> Versions:
        search = self.search
        for round_ in range(len(_AIMS)):
            for fault in faults_in(self.latest, search.suite):
                failures = faults_in(self.latest, search.suite).get(fault)  # An earlier change may have cured it.
                if failures and fault.tool in search.documentation.editable:
                    self.treat(fault, failures, round_)
        if not self.kept:
            return {}
        gains = gains_of(search.run(self.kept, search.tasks, "all changes"), search.at_start, search.tasks)
        search.note("", "All kept changes together", "kept" if is_gain(gains) else "no gain", gains)
        return self.kept if is_gain(gains) else {}

    def treat(self, fault: Fault, failures: list[Outcome], round_: int) -> None:
        search = self.search
        tool = self.kept.get(fault.tool, search.documentation.editable[fault.tool])
        replaceable = _about(tool, fault.argument, self.level)
        request = self.request(tool, fault, failures, replaceable, round_)
        text, replaced = _read(said_in(search.buyer.ask(self.writer, request, round_)), replaceable)
        if copied_from(search.suite, text, tool.render(self.level)):  # The rule may be right without its example.
            text = without_examples(text) or text
        edited = _edited(tool, fault.argument, self.level, text, replaced)
        gains, objection = None, self.objection(tool, edited, text)
        own = {*exercising(self.latest, tool.name), *(trial.task.id for trial in failures)}
        if replaced and not fault.argument and not objection:
            # Here the writer may name any sentence, and a small one names true ones. So the loss must help too.
            added = _edited(tool, None, self.level, text, None)
            if not self.objection(tool, added, text) and not self.beats(edited, added, own):
                edited, replaced = added, None
        if not objection:
            versions, trials = {**self.kept, tool.name: edited}, {}
            # What says when to call a tool can draw calls away from the others.
            for tasks in [own] if fault.argument else [own, set(search.tasks)]:
                trials = search.run(versions, tasks, tool.name)
                gains = gains_of(trials, self.latest, tasks)
                if not is_gain(gains) and not (gains.sum() >= 0 and self.cures(fault, trials)):
                    objection = "no gain"
                    break
        search.note(tool.name, f"{text} (for: {replaced.text})" if replaced else text, objection or "kept", gains)
        if objection:
            self.dropped.setdefault(fault, []).append(f"- {text[:LONGEST_SENTENCE]} ({objection})")
        else:
            self.kept, self.latest = versions, {**self.latest, **trials}

    def beats(self, one: Tool, other: Tool, tasks: set[str]) -> bool:
        after, before = (self.search.run({**self.kept, each.name: each}, tasks, each.name) for each in (one, other))
        return is_gain(gains_of(after, before, tasks))

    def cures(self, fault: Fault, trials: Outcomes) -> bool:
        """Where two arguments are wrong, mending the first raises no score yet."""
        if fault.argument is None:
            return False
        after, before = (scored_by(fault, each, self.search.suite) for each in (trials, self.latest))
        return is_gain(gains_of(after, before, trials))

    def request(
        self, tool: Tool, fault: Fault, failures: list[Outcome], replaceable: list[Sentence], round_: int
    ) -> str:
        for_argument, for_tool = _AIMS[round_]
        if fault.argument:
            complaint, aim = f"It gave the argument `{fault.argument}` wrongly:", for_argument
        else:
            complaint, aim = "It failed at these requests:", for_tool
        # A small model copies what it is shown, so only the last round shows what was rejected.
        dropped = "\n".join(self.dropped.get(fault, ())) if round_ == len(_AIMS) - 1 else ""
        numbered = "\n".join(f"{number}. {each.text}" for number, each in enumerate(replaceable, 1))
        return _REQUEST.format(
            documentation=tool.render(self.level),
            complaint=complaint,
            failures="\n\n".join(account_of(each, tool, fault.argument) for each in failures[:MOST_FAILURES_SHOWN]),
            tried=f"These sentences were rejected. Write a different one.\n{dropped}\n\n" if dropped else "",
            aim=aim.format(argument=fault.argument, tool=tool.name),
            replacing=_REPLACING.format(numbered=numbered) if replaceable else "",
        )

    def objection(self, tool: Tool, edited: Tool, text: str) -> str | None:
        before, after = (each.render(self.level) for each in (tool, edited))
        if not text or len(text) > LONGEST_SENTENCE:
            return "empty, cut off or too long"
        if text in " ".join(before.split()):
            return "already there"
        if copied := copied_from(self.search.suite, text, before):
            return f"copies a task: {copied}"
        is_plain = text.isprintable() and not find_tags(text)[0] and text in after
        if not is_plain or not self.search.documentation.can_test(edited):
            return "not plain text"
        return None


def _about(tool: Tool, argument: str | None, level: Variant) -> list[Sentence]:
    """The shown sentences that could have misled. A wrong value is no reason to lose the one that opens the text."""
    shown = sentences(tool, level)
    if argument is None:
        return shown
    names_it = re.compile(rf"(?i)(?<!\w){re.escape(argument)}(?!\w)").search
    of_tool = [each for each in shown if not each.arguments][1:]
    own = [each for each in shown if argument in (name.partition(".")[0] for name in each.arguments)]
    return [each for each in of_tool if names_it(each.text)] + own


def _read(reply: str, replaceable: list[Sentence]) -> tuple[str, Sentence | None]:
    """The writer's sentence on one line, and the one that it replaces."""
    lines = [line for line in reply.splitlines() if line.strip() and not line.startswith("```")]
    if len(lines) > 1 and lines[0].rstrip().endswith(":") and not _REPLY.match(lines[0]):  # "Here it is:"
        lines = lines[1:]
    text, replaced = " ".join(" ".join(lines).split()), None
    if marked := _REPLY.fullmatch(text):
        text, replaced = marked["text"], dict(enumerate(replaceable, 1)).get(int(marked["number"] or 0))
    if quoted := re.fullmatch(r'"(?!")(.*[.!?])"', text):
        text = quoted[1]
    return text, replaced


def _edited(tool: Tool, argument: str | None, level: Variant, text: str, replaced: Sentence | None) -> Tool:
    """A new sentence follows what the level shows of the argument, or else the tool's summary."""
    prose = texts(tool)
    if replaced:
        old = prose[replaced.place]
        return with_texts(tool, {replaced.place: old[: replaced.start] + text + old[replaced.end :]})
    own = [each for each in sentences(tool, level) if each.arguments == (argument,)]
    summary = sentences(tool, Variant("minimal", drop=level.drop))
    neighbours = [each for each in own if each.section == own[0].section] or summary
    if not neighbours:
        return with_texts(tool, {DOCSTRING: f"{text}\n\n{prose[DOCSTRING].strip()}".strip()})
    last = neighbours[-1]
    old, stop = prose[last.place], "." if last.text[-1].isalnum() else ""
    return with_texts(tool, {last.place: f"{old[: last.end]}{stop} {text}{old[last.end :]}"})
