"""A task, and what an agent did about it."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from corral_nb.credentials import redact, redact_data
from corral_nb.tools.content_blocks import text_of
from corral_nb.tools.tool import Tool, as_tools


class Task:
    """One thing to ask of an agent.

    Args:
        id: Its name in the results.
        prompt: Text, or a list of OpenAI-style messages.
        target: What the scorer compares with.
        tools: These replace the suite's tools.
        metadata: Anything else that the setup or the scorer needs.
        group: Tasks of one group, such as the turns of one conversation, count as one in every interval and test.
    """

    def __init__(
        self,
        id: str,
        prompt: str | Sequence[Mapping[str, Any]],
        *,
        target: Any = None,
        tools: Any = None,
        metadata: Mapping[str, Any] | None = None,
        group: str | int | None = None,
    ) -> None:
        is_messages = isinstance(prompt, list | tuple) and all(
            isinstance(message, Mapping) and "role" in message and "content" in message for message in prompt
        )
        if not (prompt.strip() if isinstance(prompt, str) else is_messages and prompt):
            raise ValueError(f"Task {id!r} needs a prompt: text, or a list of messages with role and content.")
        self.id, self.prompt, self.target = str(id), prompt, target
        self.tools = None if tools is None else as_tools(tools)
        self.metadata = dict(metadata or {})
        self.group = None if group is None else str(group)

    @property
    def messages(self) -> list[dict[str, Any]]:
        if isinstance(self.prompt, str):
            return [{"role": "user", "content": redact(self.prompt)}]
        return redact_data(self.prompt)

    def copy(self) -> Task:
        """A trial's own, so that what it changes in the metadata or the target reaches no other trial."""
        own = copy.copy(self)
        if isinstance(self.target, str | None) and not self.metadata:  # The usual case, and deepcopy is slow.
            own.metadata = {}
            return own
        try:
            own.target, own.metadata = copy.deepcopy((self.target, self.metadata))
        except Exception:
            own.target = _copy_if_possible(self.target)
            own.metadata = {name: _copy_if_possible(value) for name, value in self.metadata.items()}
        return own

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        metadata = f", metadata={self.metadata!r}" if self.metadata else ""
        group = "" if self.group is None else f", group={self.group!r}"
        return f"Task({self.id!r}, {self.prompt!r}, target={self.target!r}{metadata}{group})"


def request_in(messages: Iterable[Mapping[str, Any]]) -> str:
    """The text of the user's last message, which is what a conversation asks for now."""
    content = next((message["content"] for message in reversed(list(messages)) if message["role"] == "user"), "")
    return text_of(content, every_part=True) if isinstance(content, list) else str(content or "")


def _copy_if_possible(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # A connection or a lock, which is there to be shared.
        return value


@dataclass(frozen=True)
class Call:
    """A call that the agent made: the tool's `name`, and its `arguments`."""

    name: str
    arguments: dict[str, Any]


def arguments_of(function: Mapping[str, Any]) -> dict[str, Any] | None:
    """Those of an OpenAI-style call. None if they are no JSON object, as a logged agent may have written them."""
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def call_text(call: Call) -> str:
    return f"{call.name}({', '.join(f'{name}={value_text(value)}' for name, value in call.arguments.items())})"


def value_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda other: f"<{type(other).__name__}>")


# Takes a model, the messages and a reader of the reply's text, which raises ValueError if it cannot read it.
AskModel = Callable[[Any, list[dict[str, Any]], Callable[[str], Any]], Any]


@dataclass(frozen=True)
class Attempt:
    """What a scorer sees. `answer` is empty if the agent gave none; `state` is what the setup made.

    `transcript` has the task's messages, each reply and each call's result, and none of the tools' documentation.
    `lookups` names the tools that may be called on the way. Their calls are in `transcript`, and not in `calls`.
    `ask` is how `judge` reaches a model: the study meters its requests and keeps their replies.
    """

    task: Task
    answer: str = ""
    calls: Sequence[Call] = ()
    state: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[Tool] = ()
    transcript: Sequence[Mapping[str, Any]] = ()
    ask: AskModel | None = field(default=None, repr=False)
    lookups: frozenset[str] = frozenset()
    # In a replay whose tools made new ids: the attempt with the old ones, so that a judge's stored grade fits.
    as_stored: Attempt | None = field(default=None, init=False, repr=False)
