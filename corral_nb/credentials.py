"""Keep credentials out of keys, messages and the study file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_SECRET_NAME = re.compile(r"(?i)api_?key|secret|password|credential|authorization|access_key|headers|(^|_)token$")
# Inside a header, a query or a request's body, shorter names are usual: Helicone-Auth, ?key=, Azure's ?code=.
_CREDENTIAL_FIELD = re.compile(r"(?i)(key|token|auth|authentication|cookie|signature|jwt)$|^(sig|code)$")
_SHORTEST_SECRET = 6
_TELLING_PREFIX = 16


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_credential_field(name: str) -> bool:
    return is_secret_name(name) or bool(_CREDENTIAL_FIELD.search(name))


def replace_secrets(value: Any, replace: Callable[[str], Any], *, secret: bool = False) -> Any:
    """A copy with each string under a credential's name replaced, at any depth. With `secret`, every string."""
    if isinstance(value, Mapping):
        return {
            name: replace_secrets(item, replace, secret=secret or is_credential_field(str(name)))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [replace_secrets(item, replace, secret=secret) for item in value]
    return replace(value) if secret and isinstance(value, str) else value


def without_secrets(value: Any) -> Any:
    return replace_secrets(value, lambda _: "...")


def secrets_in(value: Any, *, secret: bool = False) -> list[str]:
    found: list[str] = []
    replace_secrets(value, found.append, secret=secret)
    return [re.sub(r"^(Bearer|Basic) ", "", each) for each in found]


def secrets_in_address(url: str) -> list[str]:
    parts = urlsplit(url)
    return [unquote(parts.password or ""), *secrets_in(dict(parse_qsl(parts.query)))]


def address_without_credentials(url: str) -> str:
    """The query goes too, since any of its fields may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Servers echo keys in their errors, and errors are stored and shown. Redact a text before cutting it short."""
    given = list(secrets)
    known = [*given, *(value for name, value in os.environ.items() if is_secret_name(name))]
    for secret in sorted(known, key=len, reverse=True):  # One secret may hold another.
        if len(secret) >= _SHORTEST_SECRET:
            escaped = json.dumps(secret)[1:-1]
            for spelling in (secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="", errors="replace")):
                text = text.replace(spelling, "***")
    for secret in given:  # The server may have cut it short itself.
        if len(secret) > _TELLING_PREFIX:
            text = re.sub(rf"""{re.escape(secret[:_TELLING_PREFIX])}[^\s"']*""", "***", text)
    return re.sub(r"(?<=://)[^/\s@]+@|\bsk-[\w*-]{6,}|(?<=[?&]key=)[^&\s]+", "***", text)
