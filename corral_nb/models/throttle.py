"""Send a model's requests at a pace that it can take, and retry those that may yet work."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable

from corral_nb.models.completion import Completion
from corral_nb.models.faults import Overloaded, ProviderFault, RateLimited, TimedOut

ATTEMPTS = 6
FIRST_DELAY_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300.0
SLOW_REPLY_SECONDS = 10.0
STOP_CHECK_SECONDS = 0.1
ROUNDS_AFTER_OVERLOAD = 20  # A server's size does not pass as a rate limit does, so more at once is tried seldom.
_jitter = random.Random()  # Its own, so that a user's seeded draws are left alone.


class Throttle:
    """A sign of too many requests halves those allowed at once. Rounds of successes add them back, one by one."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._allowed = float(concurrency)
        self._rounds_to_add_one = 1
        self._in_flight: list[float] = []  # When each request left.
        self._last_answered = 0.0  # When the newest request that has been answered left.
        self._retrying: list[ProviderFault] = []
        self._paused_until = 0.0
        self._halved_at = 0.0
        self._freed = asyncio.Event()

    @property
    def waiting(self) -> str | None:
        """Why the model is being waited for, if it is. Any thread may ask."""
        now, faults, in_flight = time.monotonic(), self._retrying.copy(), self._in_flight.copy()
        if now < self._paused_until:
            return f"rate limited; trying again in {math.ceil(self._paused_until - now)} s"
        if faults:
            return f"trying again after a fault: {str(faults[-1])[:150]}"
        if in_flight and now - in_flight[0] >= SLOW_REPLY_SECONDS:
            return f"no reply for {now - in_flight[0]:.0f} s"
        return None

    async def send(
        self, request: Callable[[], Awaitable[Completion]], is_stopped: Callable[[], bool] = lambda: False
    ) -> Completion:
        """Once `is_stopped`, no pause is waited out. It is for `request` to refuse then."""
        for attempt in range(ATTEMPTS - 1):
            try:
                return await self._send_once(request, attempt, is_stopped)
            except ProviderFault as fault:
                if not fault.retry:
                    raise
                if not isinstance(fault, RateLimited):  # That has paused all requests.
                    await self._wait_after(fault, attempt, is_stopped)
                elif (fault.wait or 0) > LONGEST_WAIT_SECONDS:
                    raise
        return await self._send_once(request, ATTEMPTS - 1, is_stopped)

    async def _send_once(
        self, request: Callable[[], Awaitable[Completion]], attempt: int, is_stopped: Callable[[], bool]
    ) -> Completion:
        sent_at = await self._take_turn(is_stopped)
        try:
            completion = await request()
        except RateLimited as fault:
            self._halve(sent_at, rounds_to_add_one=1)
            # Most limits are for a minute, which the usual backoff would not outlast.
            pause = 8 * _backoff(attempt) if fault.wait is None else fault.wait
            if pause <= LONGEST_WAIT_SECONDS:
                self._paused_until = max(self._paused_until, time.monotonic() + pause)
            raise
        except Overloaded:
            self._halve(sent_at, ROUNDS_AFTER_OVERLOAD)
            raise
        except TimedOut:
            self._after_timeout(sent_at)
            raise
        finally:
            self._in_flight.remove(sent_at)
            self._freed.set()
        self._last_answered = max(self._last_answered, sent_at)
        self._allowed = min(self._concurrency, self._allowed + 1 / (self._allowed * self._rounds_to_add_one))
        return completion

    async def _take_turn(self, is_stopped: Callable[[], bool]) -> float:
        while True:
            if (pause := self._paused_until - time.monotonic()) > 0 and not is_stopped():
                await _sleep(pause, is_stopped)
            elif len(self._in_flight) >= int(self._allowed):
                self._freed.clear()
                await self._freed.wait()
            else:
                self._in_flight.append(now := time.monotonic())
                return now

    async def _wait_after(self, fault: ProviderFault, attempt: int, is_stopped: Callable[[], bool]) -> None:
        self._retrying.append(fault)
        try:
            await _sleep(_backoff(attempt), is_stopped)
        finally:
            self._retrying.remove(fault)

    def _after_timeout(self, sent_at: float) -> None:
        """The request may have spent its time in the server's queue, behind our other requests."""
        was_overtaken = self._last_answered > sent_at
        was_alone = self._allowed < 2 and sent_at >= self._halved_at
        if was_alone:  # No queue is the cause, and one at a time a dead server would take hours to give up on.
            self._allowed = self._concurrency
        elif not was_overtaken:
            self._halve(sent_at, ROUNDS_AFTER_OVERLOAD)

    def _halve(self, sent_at: float, rounds_to_add_one: int) -> None:
        if sent_at >= self._halved_at:  # The requests of one burst count as one sign.
            self._allowed, self._halved_at = max(1.0, self._allowed / 2), time.monotonic()
            self._rounds_to_add_one = rounds_to_add_one


async def _sleep(seconds: float, is_stopped: Callable[[], bool]) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0 and not is_stopped():
        await asyncio.sleep(min(left, STOP_CHECK_SECONDS))


def _backoff(attempt: int) -> float:
    return FIRST_DELAY_SECONDS * 2**attempt * _jitter.uniform(0.5, 1)
