"""A trial's transcript: the one place that writes its messages, and that knows how to tell them apart."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from corral_nb.store.records import SCORED, UNSCORED, Trial
from corral_nb.suites.task import Call, call_text

Message = Mapping[str, Any]


class Turn(NamedTuple):
    """What followed the prompt: the model's reply, a call's result, the fault that ended it, or the scorer's reason."""

    kind: Literal["reply", "result", "fault", "reason"]
    text: str
    calls: Sequence[Call] = ()
    error: str | None = None  # The kind of the agent's failure, in a reply or a result.


@dataclass(frozen=True)
class Transcript:
    """Reads the list of dicts that users get from `results.transcript(key)` and `Attempt.transcript`."""

    messages: Sequence[Message]

    @property
    def turns(self) -> list[Turn]:
        return [turn for message in self.messages if (turn := _as_turn(message))]

    @property
    def replies(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.kind == "reply"]

    @property
    def calls(self) -> list[Call]:
        return [call for reply in self.replies for call in reply.calls]

    def calls_but(self, lookups: Collection[str]) -> list[Call]:
        return [call for call in self.calls if call.name not in lookups]

    @property
    def results(self) -> list[str]:
        """Those of the calls, in their order. A first reply's calls have none."""
        return [turn.text for turn in self.turns if turn.kind == "result"]


def _as_turn(message: Message) -> Turn | None:
    """None for a message of the prompt. It may hold earlier replies and results, but those lack `calls` and `error`."""
    role, text = message["role"], message.get("content") or ""
    if "calls" in message:
        calls = [Call(call["name"], call["arguments"]) for call in message["calls"]]
        if own := [call_text(Call(**call)) for call in message.get("own_calls", ())]:
            text = "\n".join([text, *(f"[the agent's own tool] {call}" for call in own)]).strip()
        return Turn("reply", text, calls, message.get("error"))
    if role == "tool" and "error" in message:
        return Turn("result", text, error=message["error"])
    if role in (*SCORED, *UNSCORED):
        return Turn("fault", text)
    return Turn("reason", text) if role == "scorer" else None


def step_messages(steps: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """What follows the prompt: each reply with the calls read from it, then each call's result."""
    messages = []
    for step in steps:
        calls = [{"name": call["name"], "arguments": call["arguments"]} for call in step["calls"]]
        messages.append({**step["reply"], "calls": calls, "repairs": step["repairs"], "error": step["error"]})
        if "own_calls" in step:  # Of the tools that a user's own agent has beside the suite's.
            messages[-1]["own_calls"] = step["own_calls"]
        messages += [
            {"role": "tool", "name": call["name"], "content": call["observation"], "error": call["error"]}
            for call in step["calls"]
            if "observation" in call
        ]
    return messages


def closing_messages(trial: Trial) -> list[dict[str, Any]]:
    """What a stored transcript has after the steps, and a scorer's cannot have yet."""
    endings = {trial.status: trial.error, "scorer": trial.reason}
    return [{"role": role, "content": text} for role, text in endings.items() if text]
