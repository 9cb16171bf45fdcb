"""Send a model's requests at a pace that it can take, and retry those that may yet work."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable

from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault, RateLimited

ATTEMPTS = 6
FIRST_DELAY_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300.0
SLOW_REPLY_SECONDS = 10.0
_jitter = random.Random()  # Its own, so that a user's seeded draws are left alone.


class Throttle:
    """A 429 halves the requests allowed at once, and pauses them all. Each round of successes adds one back."""

    def __init__(self, concurrency: int) -> None:
        self.most = concurrency
        self.limit = float(concurrency)
        self._sent: list[float] = []  # When each request in flight left.
        self._retrying: list[ProviderFault] = []
        self._paused_until = 0.0
        self._lowered_at = 0.0
        self._freed = asyncio.Event()

    @property
    def waiting(self) -> str | None:
        """Why the model is being waited for, if it is. Any thread may ask."""
        now = time.monotonic()
        if (pause := self._paused_until - now) > 0:
            return f"rate limited; trying again in {math.ceil(pause)} s"
        if faults := self._retrying[-1:]:
            return f"trying again after a fault: {str(faults[0])[:150]}"
        if (oldest := self._sent[:1]) and (silence := now - oldest[0]) >= SLOW_REPLY_SECONDS:
            return f"no reply for {silence:.0f} s"
        return None

    async def send(self, request: Callable[[], Awaitable[Completion]]) -> Completion:
        for attempt in range(ATTEMPTS):
            sent_at = await self._take_turn()
            try:
                completion = await request()
            except ProviderFault as fault:
                delay = FIRST_DELAY_SECONDS * 2**attempt * _jitter.uniform(0.5, 1)
                if isinstance(fault, RateLimited):
                    self._slow_down(sent_at)
                    if (fault.wait or 0) > LONGEST_WAIT_SECONDS:
                        raise
                    # Most limits are for a minute, which the usual backoff would not outlast.
                    pause, delay = 8 * delay if fault.wait is None else fault.wait, 0
                    self._paused_until = max(self._paused_until, time.monotonic() + pause)
                if not fault.retry or attempt == ATTEMPTS - 1:
                    raise
                self._retrying.append(last := fault)
            else:
                self.limit = min(self.most, self.limit + 1 / self.limit)
                return completion
            finally:
                self._sent.remove(sent_at)
                self._freed.set()
            try:
                await asyncio.sleep(delay)
            finally:
                self._retrying.remove(last)
        raise AssertionError("The last attempt returns or raises.")

    async def _take_turn(self) -> float:
        while True:
            if (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            elif len(self._sent) >= int(self.limit):
                self._freed.clear()
                await self._freed.wait()
            else:
                self._sent.append(now := time.monotonic())
                return now

    def _slow_down(self, sent_at: float) -> None:
        if sent_at >= self._lowered_at:  # The requests of one burst count as one sign.
            self.limit, self._lowered_at = max(1.0, self.limit / 2), time.monotonic()
