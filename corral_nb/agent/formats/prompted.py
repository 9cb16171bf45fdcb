"""The formats that put the tools in the prompt and read calls from the reply's text."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from corral_nb.agent.formats.base import Format, Message, Request
from corral_nb.agent.formats.reasoning import LANDMARKS, end_of_block, end_of_unopened_block
from corral_nb.agent.formats.reply import Reply, Unreadable
from corral_nb.suites.session import Observation
from corral_nb.suites.task import Call
from corral_nb.tools import spans
from corral_nb.tools.levels import Level
from corral_nb.tools.spans import Text
from corral_nb.tools.tool import Tool

# Small models copy placeholders, so each format shows the same worked example, on a tool that no study has.
_EXAMPLE_TASK = (
    'For example, with a made-up tool count_letters(word, letter), the reply to "How many times is o in lagoon?" is:'
)
_EXAMPLE_CALL = Call("count_letters", {"word": "lagoon", "letter": "o"})


class PromptedFormat(Format):
    instructions: str
    # Follows each observation. Without it, small models repeat their last call until the steps run out.
    reminder = "If that answers the question, give the answer now in plain text. If not, call the next tool."
    reasoning = LANDMARKS  # A pattern for where reasoning starts or ends.
    opener: str  # A pattern for where a call or an answer may start.
    mention = re.compile("(?!)")  # An opener that lacks what must follow it, as when prose speaks of the tag.

    @abstractmethod
    def write_call(self, call: Call, tool: Tool | None) -> str: ...

    @abstractmethod
    def read_at(self, text: str, start: int, tools: Mapping[str, Tool], reply: Reply) -> int:
        """Add to `reply` what starts here, and return where it ends."""

    def show(self, tool: Tool, level: Level) -> Text:
        return tool.rendering(level).text

    def conclude(self, reply: Reply, prose: str, tools: Mapping[str, Tool]) -> None:
        """Finish a reply, given its text outside calls and think blocks."""
        if reply.calls:
            reply.thought = re.sub(r"```\w*", "", prose).strip()
        else:
            reply.final = prose.strip() or None

    def documentation(self, tools: Sequence[Tool], level: Level) -> Text:
        parts = [
            "# Tools",
            *(self.show(tool, level) for tool in tools),
            "# How to reply",
            self.instructions,
            f"{_EXAMPLE_TASK}\n{self.write_call(_EXAMPLE_CALL, None)}",
        ]
        return spans.join("\n\n", parts)

    def preamble(self, tools: Sequence[Tool], level: Level) -> Request:
        return {"messages": [{"role": "system", "content": str(self.documentation(tools, level))}]}

    def write(self, calls: Sequence[Call], tools: Mapping[str, Tool]) -> Message:
        return {
            "role": "assistant",
            "content": "\n".join(self.write_call(call, tools.get(call.name)) for call in calls),
        }

    def follow_up(self, message: Message, reply: Reply, observations: Sequence[Observation]) -> list[Message]:
        return [{"role": "assistant", "content": reply.text.strip() or "(empty)"}, self.results_message(observations)]

    def observed(self, observations: Sequence[Observation]) -> str:
        return "\n".join(f"Observation: {observation.text}" for observation in observations)

    def results_message(self, observations: Sequence[Observation]) -> Message:
        reminder = "Mend the call and try again." if observations[-1].error else self.reminder
        return {"role": "user", "content": f"{self.observed(observations)}\n\n{reminder}"}

    @cached_property
    def _landmarks(self) -> re.Pattern[str]:
        return re.compile(
            rf"{self.reasoning}|(?P<observation><observation>|<tool_response>|^Observation:)|{self.opener}",
            re.MULTILINE | re.IGNORECASE,
        )

    def scan(self, text: str, message: Message, tools: Mapping[str, Tool]) -> Reply:
        # Reasoning that has no opener is known only at its end, and a draft in it may stop the reading before that.
        reasoning_ends = end_of_unopened_block(text)
        try:
            reply = self._scan_from(0, text, tools)
            if len(reply.text) >= reasoning_ends:
                return reply
        except Unreadable:
            if not reasoning_ends:
                raise
        return self._scan_from(reasoning_ends, text, tools)

    def _scan_from(self, position: int, text: str, tools: Mapping[str, Tool]) -> Reply:
        """One pass from left to right, so that a tag inside a value is never taken for structure."""
        reply, prose, mentioned = Reply(text=text), list[str](), ""
        while match := self._landmarks.search(text, position):
            prose.append(text[position : match.start()])
            is_in_a_sentence = bool(prose[-1].rpartition("\n")[2].strip())
            if match["reasoning"]:
                position = end_of_block(match)
            elif match["reasoning_ends"]:
                reply, prose, mentioned, position = Reply(text=text), [], "", match.end()
            elif is_in_a_sentence and (mention := self.mention.match(text, match.start())):
                prose.append(mentioned := mention[0])
                position = mention.end()
            elif not match["observation"]:
                calls = len(reply.calls)
                position = self.read_at(text, match.start(), tools, reply)
                if len(reply.calls) == calls:
                    prose.append(text[match.start() : position])
            elif reply.calls or self.name == "react":
                reply.repairs.append("invented_observation")
                reply.text, position = text[: match.start()], len(text)
            else:
                prose.append(match[0])
                position = match.end()
        if mentioned and not reply.calls and reply.final is None:  # It may have been a broken call after all.
            raise Unreadable(f"{mentioned} is not part of a whole call.")
        outside = "".join([*prose, text[position:]])
        if reply.calls and "```" in outside:
            reply.repairs.append("code_fence")
        self.conclude(reply, outside, tools)
        return reply
