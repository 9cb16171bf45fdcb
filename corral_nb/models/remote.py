"""What the two ways to someone else's server share: litellm, and a plain endpoint."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from corral_nb.credentials import address_without_credentials, is_credential_field
from corral_nb.models.backend import Backend
from corral_nb.models.completion import Completion
from corral_nb.models.faults import NeedsItems
from corral_nb.models.usage import UsageReader
from corral_nb.tools.schemas import transform


def route(address: str | None, secrets: Mapping[str, Any]) -> list[Any]:
    """Where a request goes: the address, with those fields of its query and headers that are no credentials."""
    fields = parse_qsl(urlsplit(address or "").query, keep_blank_values=True)
    for option, headers in secrets.items():
        if option.endswith("headers") and headers:
            fields += [(name.lower(), str(value)) for name, value in headers.items()]
    # As digests, in case a credential goes by a name that we do not know.
    routing = [[name, sha256(value.encode()).hexdigest()] for name, value in fields if not is_credential_field(name)]
    return [address and address_without_credentials(address), sorted(routing)]


class RemoteBackend(Backend):
    may_drop_text = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.usage = UsageReader()
        self._needs_items = False

    @abstractmethod
    async def send(self, body: dict[str, Any], timeout: float) -> Completion:
        """Send one request, once."""

    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        if self._needs_items and body.get("tools"):
            body = {**body, "tools": [_with_items(tool) for tool in body["tools"]]}
        try:
            return await self.send(body, timeout)
        except NeedsItems:
            self._needs_items = True  # For the retry. Other servers go on getting just what the preview shows.
            raise


def _with_items(tool: dict[str, Any]) -> dict[str, Any]:
    """OpenAI refuses an array with no `items`, as pydantic writes a tuple. An empty one allows the same values."""

    def add_items(schema: dict[str, Any]) -> dict[str, Any]:
        types = schema.get("type")
        is_array = "array" in types if isinstance(types, list) else types == "array"
        return {**schema, "items": {}} if is_array and "items" not in schema else schema

    function = tool.get("function", {})
    if "parameters" not in function:
        return tool
    return {**tool, "function": {**function, "parameters": transform(function["parameters"], add_items)}}
