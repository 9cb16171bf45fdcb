"""What an agent and its address say to each other in one trial, in whichever dialect the agent speaks."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from corral_nb.agent.formats.base import Message, Request
from corral_nb.dialects.anthropic import Messages
from corral_nb.dialects.base import Dialect, Json, Untranslatable
from corral_nb.dialects.chat import ChatCompletions
from corral_nb.dialects.responses import Responses
from corral_nb.models.completion import Completion
from corral_nb.models.model import Model
from corral_nb.study.trial import Spoiled
from corral_nb.suites.task import arguments_of

DIALECTS = (ChatCompletions(), Responses(), Messages())


class AgentMistake(Spoiled):
    """The agent is set up in a way that would give the study nothing to measure."""


def dialect_at(path: str) -> Dialect:
    for dialect in DIALECTS:
        if path.endswith(dialect.path):
            return dialect
    raise AgentMistake(
        f"The agent called {path[:100]}, and a study's address speaks only {', '.join(d.name for d in DIALECTS)}. "
        "For anything else, such as embeddings, keep the agent's usual client."
    )


class Exchange:
    """It remembers what a provider's server would, and what a client cannot carry back."""

    def __init__(self, model: Model) -> None:
        is_hosted = isinstance(model.name, str) and not model.name.startswith(("endpoint/", "local"))
        self._model = str(model.name) if is_hosted else ""
        self._answered: dict[str, tuple[Json, Json]] = {}  # By the reply's id: the whole body, and the reply.
        self._written: defaultdict[str, list[Message]] = defaultdict(list)  # The model's own messages, by call id.

    def read(self, dialect: Dialect, body: Any) -> tuple[Json, Request]:
        """The body with any history that it left to us, and its translation."""
        if not isinstance(body, dict):
            raise AgentMistake("The agent sent a request that is no JSON object.")
        try:
            if previous := dialect.previous_id(body):
                if previous not in self._answered:
                    raise Untranslatable("a request that continues a reply from outside its trial. Start afresh.")
                body = dialect.continued(body, *self._answered[previous])
            request = dialect.request(body, self._model)
        except Untranslatable as error:
            raise AgentMistake(f"The agent sends {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise AgentMistake(f"The agent sent a request that is not valid in {dialect.name} ({error!r}).") from None
        return body, request

    def write(self, dialect: Dialect, body: Json, completion: Completion) -> Json | str:
        """The reply, or its stream of events. That comes in one piece, since it is stored before it is passed on."""
        reply = dialect.reply(completion, body)
        self._answered[reply["id"]] = body, reply
        for call in completion.message.get("tool_calls", ()):
            self._written[call["id"]].append(completion.message)
        return dialect.stream(reply, body) if body.get("stream") else reply

    def with_reasoning(self, request: Request) -> Request:
        """Clients drop a reply's reasoning and signatures, without which the model refuses its next turn."""
        return {**request, "messages": [self._as_written(message) for message in request["messages"]]}

    def _as_written(self, message: Message) -> Message:
        calls = message.get("tool_calls")
        if not calls or not (replies := self._written.get(calls[0].get("id"))):
            return message
        alike = [reply for reply in replies if _gist(reply) == _gist(message)]  # A model may use one id again.
        written = (alike or replies)[-1]
        written_calls = {call["id"]: call for call in written["tool_calls"]}
        calls = [{**written_calls.get(call.get("id"), {}), **call} for call in calls]
        return {**written, **message, "tool_calls": calls}


def _gist(message: Message) -> list[Any]:
    functions = [call.get("function", {}) for call in message["tool_calls"]]
    return [(function.get("name"), arguments_of(function)) for function in functions]
