"""Fills in a trial from the requests of a user's own agent, and from their replies."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from corral_nb.agent.formats.base import Message, Request
from corral_nb.agent.formats.native import native_name
from corral_nb.agent.formats.reply import Reply
from corral_nb.agent.loop import Job, record_reply
from corral_nb.credentials import redact
from corral_nb.integrations.own_agent.documentation import hidden_sentences
from corral_nb.integrations.own_agent.matching import Offer, offer_of
from corral_nb.integrations.own_agent.replies import limits_the_reply
from corral_nb.models.completion import Completion
from corral_nb.store.records import Trial
from corral_nb.suites.session import Session, clip
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import arguments_of
from corral_nb.tools.content_blocks import text_of


class _OpenCall(NamedTuple):
    """A call of one of the suite's tools that has no result yet."""

    record: dict[str, Any]
    worked_before: bool  # In the stored trial.


class Recorder:
    def __init__(self, job: Job, session: Session, trial: Trial) -> None:
        self._job, self._session, self._trial = job, session, trial
        self._tools = tuple(job.tools)
        level = {tool["function"]["name"]: tool["function"] for tool in job.preamble.get("tools", ())}
        self._level_json = json.dumps(level)
        self._open: dict[str, _OpenCall] = {}  # By id.
        self._given = ""  # The text of the task, which is not the agent's doing.
        self._searched: set[str] = set()
        self.sent_our_tools = False
        self.unsent_system = set(redact(job.system or "").split())  # The variant's words that no request has held.
        trial.unoffered = [tool.name for tool in job.tools]

    def ignore_in_prompts(self, messages: list[Message]) -> None:
        self._given = _prompt_text(messages)

    def note_request(self, request: Request) -> Offer:
        trial = self._trial
        offer = offer_of(json.dumps(request.get("tools", [])), self._level_json, self._tools)
        offered = {match.name for match in offer.matches.values()}
        trial.unoffered = [name for name in trial.unoffered if native_name(name) not in offered]
        self.sent_our_tools |= bool(offered) or not self._tools
        if self.unsent_system:
            said = json.dumps(request["messages"])
            self.unsent_system = {word for word in self.unsent_system if json.dumps(word)[1:-1] not in said}
        self._note_repeated_text(_prompt_text(request["messages"]))
        trial.prompt = trial.prompt or request["messages"]
        return offer

    def _note_repeated_text(self, prompt: str) -> None:
        if prompt in self._searched:
            return
        self._searched.add(prompt)
        for tool, hidden in hidden_sentences(self._level_json, self._tools).items():
            if tool not in self._trial.repeated and any(text in prompt and text not in self._given for text in hidden):
                self._trial.repeated.append(tool)

    def note_reply(self, request: Request, offer: Offer, completion: Completion) -> None:
        """A call of another tool that the agent offered, such as a handoff, is its own business."""
        calls, own_calls = [], []
        for call in completion.message.get("tool_calls", ()):
            function, name = call["function"], call["function"].get("name")
            if name in offer.matches:
                calls.append({**call, "function": offer.matches[name].call(function)})
            elif name in offer.others and name not in _names_in(self._job.suite):
                own_calls.append({"name": name, "arguments": arguments_of(function) or {}})
            else:
                calls.append(call)
        reply = Reply()
        if calls or "malformed_call" in completion.message:
            message = {**completion.message, "tool_calls": calls}
            reply = self._job.format.read(message, self._session.tools, cut_off=completion.cut_off)
        step = record_reply(self._trial, completion, reply)
        if own_calls:
            step["own_calls"] = own_calls
        if not reply.calls and not limits_the_reply(request):
            self._job.model.check_reply_limit(completion)
        for index, (sent, call, record) in enumerate(zip(calls, reply.calls, step["calls"], strict=False)):
            self._open[sent["id"]] = _OpenCall(record, self._worked_before(len(self._trial.steps) - 1, index))
            fault = self._session.vet(call)
            record["error"] = fault and fault.error
            if fault and fault.error:
                self._trial.errors.append(fault.error)

    def _worked_before(self, step: int, index: int) -> bool:
        try:
            stored = self._job.stored.steps[step]["calls"][index] if self._job.stored else {}
        except IndexError:
            return False
        return "observation" in stored and not stored["error"]

    def note_results(self, messages: list[Message], failed_calls: set[str]) -> dict[str, Any] | None:
        """Gives the record of a call that has failed, if it worked in the stored trial."""
        broken = None
        for message in reversed(messages):  # A model may use one id again.
            call_id = str(message.get("tool_call_id"))
            if message.get("role") != "tool" or not (call := self._open.pop(call_id, None)):
                continue
            with contextlib.suppress(TypeError):  # Content that is no text.
                call.record["observation"] = clip(text_of(message.get("content")))
            if call_id in failed_calls and not call.record["error"]:
                call.record["error"] = "tool_error"
                self._trial.errors.append("tool_error")
                broken = call.record if call.worked_before else broken
        return broken

    def unfinished_call_that_worked(self) -> str | None:
        """The tool of a call that has no result now, and had a good one in the stored trial."""
        return next((call.record["name"] for call in self._open.values() if call.worked_before), None)


@lru_cache(maxsize=1)
def _names_in(suite: Suite) -> set[str]:
    """To call another task's tool is a wrong call."""
    return {native_name(tool.name) for tool in suite.all_tools}


def _prompt_text(messages: Iterable[Message]) -> str:
    prompts = [message.get("content") for message in messages if message.get("role") not in ("assistant", "tool")]
    return " ".join(word for content in prompts if isinstance(content, str | list) for word in text_of(content).split())
