"""What the formats share. A format writes the request and reads the reply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from corral_nb.agent.formats.other_notations import holds_call
from corral_nb.agent.formats.reply import MAX_REPLY_CHARACTERS, Reply, Unreadable
from corral_nb.suites.session import Observation
from corral_nb.suites.task import Call
from corral_nb.tools.content_blocks import text_of
from corral_nb.tools.levels import Level
from corral_nb.tools.spans import Text
from corral_nb.tools.tool import Tool

Message = dict[str, Any]
Request = dict[str, Any]


class Format(ABC):
    name: str

    @abstractmethod
    def preamble(self, tools: Sequence[Tool], level: Level) -> Request:
        """The part of the first request that all tasks with these tools share."""

    @abstractmethod
    def documentation(self, tools: Sequence[Tool], level: Level) -> Text:
        """The text in the preamble that carries the tools' documentation."""

    @abstractmethod
    def show(self, tool: Tool, level: Level) -> Text:
        """One tool's part of the documentation."""

    @abstractmethod
    def scan(self, text: str, message: Message, tools: Mapping[str, Tool]) -> Reply:
        """Read a reply, whose content is `text`, or raise Unreadable."""

    @abstractmethod
    def follow_up(self, message: Message, reply: Reply, observations: Sequence[Observation]) -> list[Message]:
        """The model's turn and the observations, as the next request carries them."""

    @abstractmethod
    def write(self, calls: Sequence[Call], tools: Mapping[str, Tool]) -> Message:
        """The reply that makes these calls."""

    def read(self, message: Message, tools: Mapping[str, Tool], *, cut_off: bool = False) -> Reply:
        text = text_of(message.get("content"))
        try:
            if "malformed_call" in message:
                raise Unreadable("The tool call is malformed, or does not fit the tool's schema.")
            arguments = [call["function"].get("arguments") for call in message.get("tool_calls") or []]
            if len(text) + sum(len(str(written)) for written in arguments) > MAX_REPLY_CHARACTERS:
                raise Unreadable(f"The reply is longer than {MAX_REPLY_CHARACTERS:,} characters.")
            reply = self.scan(text, message, tools)
            if not reply.calls:
                if cut_off:
                    raise Unreadable("The reply was cut off at the length limit.")
                if reply.final is None:
                    raise Unreadable("The reply has neither a tool call nor a final answer.")
                if holds_call(reply.final, tools):
                    raise Unreadable("The tool call is not in the format asked for.")
        except Unreadable as error:
            return Reply(error=str(error), text=text[:MAX_REPLY_CHARACTERS])
        reply.repairs = list(dict.fromkeys(reply.repairs))
        return reply


def first_request(preamble: Request, task_messages: Sequence[Message]) -> Request:
    """Add a task to a preamble. Its own system message joins ours, since many models take only one."""
    ours, theirs = list(preamble["messages"]), list(task_messages)
    if ours and theirs[0]["role"] == "system" and isinstance(theirs[0]["content"], str):
        ours[0] = {"role": "system", "content": f"{ours[0]['content']}\n\n{theirs.pop(0)['content']}"}
    return {**preamble, "messages": ours + theirs}
