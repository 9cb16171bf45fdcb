"""An OpenAI-compatible server, called directly: a request through litellm costs many times the CPU."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import json
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from corral_nb.background import describe_error
from corral_nb.models.completion import Completion, read_completion
from corral_nb.models.faults import ProviderFault, classify, timed_out
from corral_nb.models.remote import RemoteBackend, route

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}


def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        _sessions[loop] = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))  # The scheduler limits.
    return _sessions[loop]


@atexit.register
def _close_sessions() -> None:
    for loop, session in _sessions.items():
        with contextlib.suppress(Exception):
            asyncio.run_coroutine_threadsafe(session.close(), loop).result(1)


def _proxy_for(url: str) -> str | None:
    """As the environment says. aiohttp's own `trust_env` would send passwords from .netrc, too."""
    address = urlsplit(url)
    if address.hostname in _LOOPBACK:
        return None
    proxy = urllib.request.getproxies().get(address.scheme)
    if not proxy or urllib.request.proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def post_chat(
    url: str, headers: Mapping[str, str], body: dict[str, Any], timeout: float | None
) -> dict[str, Any]:
    limit = aiohttp.ClientTimeout(total=timeout)
    try:
        async with _session().post(url, json=body, headers=headers, timeout=limit, proxy=_proxy_for(url)) as response:
            raw = await response.read()
    except TimeoutError:
        raise timed_out(body["model"], timeout) from None
    except (aiohttp.ClientError, OSError) as error:
        raise ProviderFault(f"The connection to {body['model']} failed: {describe_error(error)}") from None
    text = raw.decode(errors="replace")
    if response.status != 200:
        raise classify(response.status, text, response.headers, body["model"], body)
    try:
        answer = json.loads(text)
    except ValueError:
        raise ProviderFault(f"The response of {body['model']} is no JSON: {text}") from None
    match answer:
        case {"error": {"code": int(status)}}:  # A gateway has sent its 200 before the model fails.
            raise classify(status, text, response.headers, body["model"], body)
    return answer


class EndpointBackend(RemoteBackend):
    def __init__(self, name: str, api_base: str | None, secrets: Mapping[str, Any]) -> None:
        parts = urlsplit(api_base or "")
        if not name or parts.scheme not in ("http", "https"):
            raise ValueError(
                'An endpoint needs a name and an address: cn.Model("endpoint/NAME", api_base="http://.../v1").'
            )
        if unused := set(secrets) - {"api_key", "extra_headers"}:
            raise ValueError(f"An endpoint has no use for {min(unused)}. Give api_key or extra_headers.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        super().__init__(name)
        self.url = parts._replace(path=path).geturl()
        self.headers = {"Authorization": f"Bearer {secrets['api_key']}"} if secrets.get("api_key") else {}
        self.headers |= secrets.get("extra_headers", {})

    def identity(self) -> Any:
        return [self.name, *route(self.url, {"headers": self.headers})]

    def may_reason(self) -> bool:
        return True

    async def send(self, body: dict[str, Any], timeout: float) -> Completion:
        answer = await post_chat(self.url, self.headers, {"model": self.name, **body}, timeout)
        return read_completion(answer, self.usage)
