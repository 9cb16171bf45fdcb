"""Send requests so that they hit a provider's prompt cache, which has a prefix only once a reply to it has come."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable

from corral_nb.study.plan import Slot

MOST_HELD_BACK = 2000
LONGEST_WAIT_SECONDS = 30.0  # One slow trial must not hold up all others.


class PrefixQueue:
    """The first trial of each prefix goes alone, and the others follow its reply. Meanwhile other prefixes start."""

    def __init__(self) -> None:
        self._cached: set[str] = set()
        self._held: dict[str, list[Slot]] = {}  # By prefix, behind its first trial.
        self._firsts: dict[str, str] = {}  # By a first trial's key, its prefix.
        self._ready: deque[Slot] = deque()
        self._released = asyncio.Event()

    async def in_order(
        self, slots: Iterable[Slot], prefix_of: Callable[[Slot], str | None]
    ) -> AsyncGenerator[Slot, None]:
        """`prefix_of` gives None for a trial that has nothing to gain by waiting."""
        for slot in slots:
            while self._ready or sum(map(len, self._held.values())) >= MOST_HELD_BACK:
                yield await self._next_ready()
            if (prefix := prefix_of(slot)) is None or prefix in self._cached:
                yield slot
            elif prefix in self._held:
                self._held[prefix].append(slot)
            else:
                self._held[prefix], self._firsts[slot.key] = [], prefix
                asyncio.get_running_loop().call_later(LONGEST_WAIT_SECONDS, self.release, slot.key)
                yield slot
        while self._ready or any(self._held.values()):
            yield await self._next_ready()

    async def _next_ready(self) -> Slot:
        while not self._ready:
            self._released.clear()
            await self._released.wait()
        return self._ready.popleft()

    def release(self, key: str) -> None:
        """Learn that a trial has had a reply, or never will."""
        if (prefix := self._firsts.pop(key, None)) is not None:
            self._cached.add(prefix)
            self._ready += self._held.pop(prefix)
            self._released.set()
