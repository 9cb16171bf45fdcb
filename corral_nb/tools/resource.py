"""The seam for tools that need something in order to run, such as a server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any


class Resource(ABC):
    """A kind of tool names it as `Tool.resource`. One is made for all such tools of a suite, or of a trial."""

    def __init__(self, tools: Sequence[Any]) -> None:
        self.tools = tools

    @property
    @abstractmethod
    def instructions(self) -> list[str]:
        """Texts that belong in the system message."""

    @property
    @abstractmethod
    def keeps_state(self) -> bool:
        """Whether a call may leave something for a scorer to read."""

    @abstractmethod
    def check(self, *, has_setup: bool) -> None:
        """Raise for what would spoil every trial that executes these tools."""

    @abstractmethod
    def for_run(self) -> AbstractAsyncContextManager[None]:
        """Held for as long as a run lasts."""

    @abstractmethod
    def for_trial(self, *, has_setup: bool) -> AbstractAsyncContextManager[None]:
        """Entered before a trial's setup, and left after its teardown."""

    @abstractmethod
    def for_calls(self, state: Mapping[str, Any]) -> AbstractAsyncContextManager[Mapping[str, Any]]:
        """Entered after the setup, and left before the teardown. It gives what to add to the trial's state."""

    @abstractmethod
    async def before_call(self, name: str) -> None:
        """Any waiting that should not be timed as part of a call of this tool."""

    @abstractmethod
    def may_retry(self, name: str) -> bool:
        """After a call timed out: whether that may be no failure of the agent's, so that it is made again."""
