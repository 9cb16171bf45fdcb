"""Keep secrets out of requests, messages and the study file.

A value is secret only if we are told so: by `SecretStr`, by a name that can mean nothing else, or by its place in how a
server is reached. All else is data, and hiding data would change a study's result. For that reason too, a study hides
only its own secrets and the environment's. Outside a study nothing is scored, so there all that were met are hidden.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import SecretStr

HIDDEN = "***"
_SHORTEST_SECRET = 8
_SHORTEST_IN_ERRORS = 6
_SHORTEST_ISSUED_KEY = 16

# These match a name in snake case.
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization"
    r"|(api|access|secret|private|master|subscription)_?key|(api|access|auth|bearer)_?token)(?![a-z])"
    r"|_(pass|pwd|pat)$|(?<!page)(?<![be]os)(?<!pad)_token$"
)
# These are credentials only in how a server is reached: Helicone-Auth as a header, --token as a flag, ?key= in a query.
_HEADER_NAME = re.compile(r"(key|token|auth|cookie|session|signature|jwt)(?![a-z])|^(sig|code)$")
_FIELD_NAME = re.compile(r"_*(key|token|auth|cookie|session|signature|jwt|sig|code)")
_ABOUT_A_SECRET = re.compile(r"_(name|file|path|dir|url|type|field|policy)$")

# Inside a query, a flag, a header, a connection string or JSON. The lookahead finds both pairs in --env=TOKEN=x.
_NAMED_PART = re.compile(r"""(?<![\w-])(?=([\w-]+)"?(?:=|: *)"?((?:(?i:bearer|basic|token) )?[^\s&;"]+))""")
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/]+)@|https?://([^\s:/@]+)@")
# Such as <key>, or words that speak of the secret and are not it: YOUR_API_KEY_HERE, exampleSecretKey.
_PLACEHOLDER = re.compile(r"(?i)\*+|<.*>|\$?\{.*\}|(your|default|insert|enter|example|placeholder)([ _-][a-z]{1,12})+")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")


class Secrets(frozenset[str]):
    """Values that must not be shown. Their owner keeps them, so that they reach its studies and Dask's workers."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        _met.add(self)

    def __repr__(self) -> str:
        return f"<{len(self)} secrets>"


def learn_secrets(settings: Mapping[str, Any], *, headers: Mapping[str, Any] | None = None) -> Secrets:
    """Find the secrets among named values, at any depth. If a trial meets them, it hides them from here on.

    `headers` and their like say how a server is reached, so there a name such as `X-Key` is a credential's.
    """
    secrets = Secrets([*_find_secrets(settings, _FIELD_NAME.fullmatch), *_find_in_headers(headers or {})])
    _scope.get().add(secrets)
    return secrets


@contextlib.contextmanager
def hiding(secrets: frozenset[str]) -> Iterator[None]:
    """In this block, and in the tasks that it starts, `redact` hides just these and the environment's."""
    outer = _scope.set(_Scope(secrets))
    try:
        yield
    finally:
        _scope.reset(outer)


def redact(text: str) -> str:
    """For all that reaches a model, the study file or a view. Do it before any cut, or half a key is missed."""
    in_environment = _environment.secrets()
    return _hide(text, _scope.get().values, in_environment)


def redact_error(text: str, also: Iterable[str] = ()) -> str:
    """A server's error holds no data. So any secret is hidden, and `also` what it was given, even if cut short."""
    also = [value for value in also if len(value) >= _SHORTEST_IN_ERRORS]
    in_environment = _environment.secrets()
    text = _hide(text, _met.values, in_environment, frozenset(also))
    for value in also:
        if len(value) > _SHORTEST_ISSUED_KEY:
            text = re.sub(rf"""{re.escape(value[:_SHORTEST_ISSUED_KEY])}[^\s"']*""", HIDDEN, text)
    return text


def refuse_secret(data: Any, what: str) -> None:
    """Raise if `data`, which a score depends on, holds a secret. `what` names it, as "The prompt of task 3"."""
    if not holds_secret(data):
        return
    text = json.dumps(data, default=str)
    variables = [name for name, value in os.environ.items() if _hide(text, _find_in_environment({name: value})) != text]
    source = f"the environment's {variables[0]}" if variables else "one of this study's models, tools or servers"
    raise ValueError(
        f"{what} holds a secret, from {source}. It may not be sent or stored, and hiding it would change the study. "
        "Take it out. If it is no secret, give it there under a name that is not a credential's."
    )


def redact_data(data: Any) -> Any:
    """A copy of JSON data, with each text in it redacted."""
    return _map_texts(data, lambda name, text: redact(text))


def holds_secret(data: Any) -> bool:
    text = json.dumps(data, default=str)
    return redact(text) != text


def redact_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """As `redact_data`, and a password in it is hidden too. That is not learned: finding it may be the agent's task."""

    def hide(name: str, text: str) -> str:
        return redact(_hide(text, frozenset(_find_secrets({name: text}))))

    return _map_texts(metadata, hide)


def address_without_credentials(url: str) -> str:
    """The query goes too, since any of its fields may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


class _Scope:
    def __init__(self, values: frozenset[str] = frozenset()) -> None:
        self.values = values

    def add(self, values: frozenset[str]) -> None:
        with _adding:
            if not values <= self.values:
                self.values |= values


class _Environment:
    def __init__(self) -> None:
        self._variables: dict[Any, Any] = {}
        self._secrets = Secrets()

    def secrets(self) -> Secrets:
        # Comparing the undecoded variables is many times quicker than reading os.environ.
        variables = getattr(os.environ, "_data", os.environ)
        if variables != self._variables:
            seen = dict(variables)
            self._secrets = Secrets(_find_in_environment(os.environ.copy()))
            self._variables = seen
        return self._secrets


_adding = threading.Lock()
_met = _Scope()  # By this process.
_scope = ContextVar("secrets", default=_met)
_environment = _Environment()


def _hide(text: str, *secrets: frozenset[str]) -> str:
    for spelling, hidden in _replacements(secrets):
        text = text.replace(spelling, hidden)
    return text


@lru_cache(maxsize=32)
def _replacements(groups: tuple[frozenset[str], ...]) -> list[tuple[str, str]]:
    """Each secret as plain text, JSON and a URL spell it. The longest come first, since one may hold another."""
    hidden_as = {}
    for secret in frozenset[str]().union(*groups):
        if secret.startswith(":") and secret.endswith("@"):
            hidden_as[secret] = f":{HIDDEN}@"
            continue
        in_json = json.dumps(secret)[1:-1]
        spellings = [secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="", errors="replace")]
        hidden_as.update(dict.fromkeys(spellings, HIDDEN))
    return sorted(hidden_as.items(), key=lambda pair: -len(pair[0]))


def _find_in_environment(variables: Mapping[str, str]) -> frozenset[str]:
    return frozenset(_find_secrets(variables, _FIELD_NAME.fullmatch))


def _find_in_headers(headers: Mapping[str, Any]) -> Iterator[str]:
    for name, text in _named_texts(headers):
        for part_name, value in [(name, _SCHEME.sub("", text.strip())), *_parts(text)]:
            if _is_secret(part_name, value, _HEADER_NAME.search):
                yield value
    yield from _find_secrets(headers)


def _find_secrets(settings: Mapping[str, Any], is_field: Callable[[str], Any] | None = None) -> Iterator[str]:
    """`is_field` says which names, of those that are not sure, may be a credential's inside a value."""
    for name, text in _named_texts(settings):
        if isinstance(text, _Told) and text:
            yield str(text)
        if _is_secret(name, whole := _SCHEME.sub("", text.strip())):
            yield whole
        yield from (value for part_name, value in _parts(text) if _is_secret(part_name, value, is_field))
        # Between its colon and its @, even a plain password cannot be taken for data.
        yield from (f":{password}@" for password, _ in _PASSWORD_IN_URL.findall(text) if password)


def _named_texts(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    texts: list[tuple[str, str]] = []
    _map_texts(settings, lambda name, text: texts.append((name, text)))
    return texts


def _parts(text: str) -> Iterator[tuple[str, str]]:
    """The values inside a value, each with its name."""
    for part_name, part in _NAMED_PART.findall(text):
        yield part_name, unquote(_SCHEME.sub("", part))
    for token in re.findall(r"\bBearer +([\w.~+/=-]+)", text):  # The word names it, whatever its header is called.
        yield "token", token
    for password, lone_user in _PASSWORD_IN_URL.findall(text):
        yield ("password", unquote(password)) if password else ("token", unquote(lone_user))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_secret(name: str, value: str, may_be_credential: Callable[[str], Any] | None = None) -> bool:
    """Under a name that only may be a credential's, such as `key`, a value must be as long as keys that are issued."""
    words = _snake_case(name)
    if _ABOUT_A_SECRET.search(words):
        return False
    if _SURE_NAME.search(words) or name == "TOKEN":
        return not _is_plain(value)
    if not may_be_credential or not may_be_credential(words) or len(value) < _SHORTEST_ISSUED_KEY:
        return False
    is_words_or_file = re.fullmatch(r"\D*|.*\s.*|.*\.[a-z]{2,7}", value, re.DOTALL)
    return not is_words_or_file and not _is_plain(value)


def _is_plain(value: str) -> bool:
    """A short value, a number, one word, a placeholder or a path stands in ordinary text too."""
    if _PLACEHOLDER.fullmatch(_snake_case(value)):
        return True
    is_word_or_number = len(value) < _SHORTEST_ISSUED_KEY and re.fullmatch(r"[A-Z]?[a-z]+|[A-Z]+|[\d.]+", value)
    return len(value) < _SHORTEST_SECRET or bool(is_word_or_number) or os.path.exists(value)


class _Told(str):
    """The value of a `SecretStr`."""


def _map_texts(data: Any, change: Callable[[str, str], Any], name: str = "") -> Any:
    """A copy with `change(name, text)` in place of each text. Its name is the nearest key."""
    if isinstance(data, str):
        return change(name, data)
    if isinstance(data, SecretStr):
        return change(name, _Told(data.get_secret_value()))
    if isinstance(data, Mapping):
        return {key: _map_texts(value, change, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_texts(value, change, name) for value in data]
    return data


def revealed(data: Any) -> Any:
    """A copy with each `SecretStr` as its text, for the server that it is meant for."""
    return _map_texts(data, lambda name, text: str(text))


# What follows splits a model's options into credentials and the rest. Replies are kept under the rest, so a change
# to either pattern would make users pay again.
_SECRET_OPTION = re.compile(r"(?i)api_?key|secret|password|credential|authorization|access_key|headers|(^|_)token$")
# Inside a header, a query or a request's body, shorter names are usual: Helicone-Auth, ?key=, Azure's ?code=.
_CREDENTIAL_FIELD = re.compile(r"(?i)(key|token|auth|authentication|cookie|signature|jwt)$|^(sig|code)$")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_OPTION.search(name))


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
    return [_SCHEME.sub("", text) for text in found]


def secrets_in_address(url: str) -> list[str]:
    parts = urlsplit(url)
    return [unquote(parts.password or ""), *secrets_in(dict(parse_qsl(parts.query)))]
