"""Keep secrets out of requests, messages and the study file.

A secret is a value that was given under a secret's name: in the environment, to a model, in a config or as an
argument's default. Text that only looks like one is data, and hiding data would change a study's result.
"""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

HIDDEN = "***"
_SHORTEST_SECRET = 8
_SHORTEST_IN_ERRORS = 6
_SHORTEST_ISSUED_KEY = 16

# These three match a name in snake case.
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization|(api|access|secret|private)_?key)(?![a-z])"
    r"|_(pass|pwd|pat)$|(?<!page)(?<![be]os)(?<!pad)_token$"
)
_POSSIBLE_NAME = re.compile(r"(key|token|auth|cookie|session|signature|jwt)(?![a-z])|^(sig|code)$")
_ABOUT_A_SECRET = re.compile(r"_(name|file|path|dir|url|type|field|policy)$")

# Inside a query, a flag, a header, a connection string or JSON. The lookahead finds both pairs in --env=TOKEN=x.
_NAMED_PART = re.compile(r"""(?<![\w-])(?=([\w-]+)"?(?:=|: *)"?((?:(?i:bearer|basic|token) )?[^\s&;"]+))""")
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]*:([^\s/]+)@|https?://([^\s:/@]+)@")
# Such as <key>, or words that speak of the secret and are not it: YOUR_API_KEY_HERE, exampleSecretKey.
_PLACEHOLDER = re.compile(r"(?i)<.*>|\$?\{.*\}|(your|default|insert|enter|example|placeholder)([ _-][a-z]{1,12})+")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")


class Secrets(frozenset[str]):
    """Values that `redact` hides from now on. Unpickled on a Dask worker, they are hidden there too."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        _known.add(self)

    def __repr__(self) -> str:
        return f"<{len(self)} secrets>"


def learn_secrets(settings: Mapping[str, Any]) -> Secrets:
    """Find the secrets among named values, at any depth. Keep the result in whatever may go to a Dask worker."""
    return Secrets(_find_secrets(settings, _is_secret))


def redact(text: str, also: Iterable[str] = ()) -> str:
    """Hide the known secrets. Redact a text before cutting it short, since half a key is not recognised.

    Args:
        text: Anything that reaches a model, the study file or a view.
        also: For a server's error, which holds no data: other values that it was given, hidden even if cut short.
    """
    replacements = _known.replacements()
    if also := [value for value in also if len(value) >= _SHORTEST_IN_ERRORS]:
        replacements = _replacements([*_known.values, *also])
    for spelling, hidden in replacements:
        text = text.replace(spelling, hidden)
    for value in also:
        if len(value) > _SHORTEST_ISSUED_KEY:
            text = re.sub(rf"""{re.escape(value[:_SHORTEST_ISSUED_KEY])}[^\s"']*""", HIDDEN, text)
    return text


def redact_data(data: Any) -> Any:
    """A copy of JSON data, with each text in it redacted."""
    return _map_texts(data, lambda name, text: redact(text))


def holds_secret(data: Any) -> bool:
    text = json.dumps(data, default=str)
    return redact(text) != text


def redact_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """As `redact_data`, and a password in it is hidden too. That is not learned: finding it may be the agent's task."""

    def hide(name: str, text: str) -> str:
        own = _find_secrets({name: text}, _is_surely_secret)
        for spelling, hidden in _replacements(own):
            text = text.replace(spelling, hidden)
        return redact(text)

    return _map_texts(metadata, hide)


def address_without_credentials(url: str) -> str:
    """The query goes too, since any of its fields may be a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


class _KnownSecrets:
    def __init__(self) -> None:
        self.values: frozenset[str] = frozenset()
        self._replacements: list[tuple[str, str]] = []
        self._environment: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def add(self, values: frozenset[str]) -> None:
        with self._lock:
            if not values <= self.values:
                self.values |= values
                self._replacements = _replacements(self.values)

    def replacements(self) -> list[tuple[str, str]]:
        # Comparing the undecoded variables is many times quicker than reading os.environ.
        environment = getattr(os.environ, "_data", os.environ)
        if environment != self._environment:
            seen = dict(environment)
            learn_secrets(os.environ.copy())
            self._environment = seen
        return self._replacements


_known = _KnownSecrets()


def _replacements(secrets: Iterable[str]) -> list[tuple[str, str]]:
    """Each secret as plain text, JSON and a URL spell it. The longest come first, since one may hold another."""
    hidden_as = {}
    for secret in secrets:
        if secret.startswith(":") and secret.endswith("@"):
            hidden_as[secret] = f":{HIDDEN}@"
            continue
        in_json = json.dumps(secret)[1:-1]
        spellings = [secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="", errors="replace")]
        hidden_as.update(dict.fromkeys(spellings, HIDDEN))
    return sorted(hidden_as.items(), key=lambda pair: -len(pair[0]))


def _find_secrets(settings: Mapping[str, Any], is_secret: Callable[[str, str], bool]) -> list[str]:
    texts: list[tuple[str, str]] = []
    _map_texts(settings, lambda name, text: texts.append((name, text)))
    secrets = []
    for name, text in texts:
        secrets += [value for part_name, value in _parts(name, text) if is_secret(_snake_case(part_name), value)]
        # Between its colon and its @, even a plain password cannot be taken for data.
        secrets += [f":{password}@" for password, _ in _PASSWORD_IN_URL.findall(text) if password]
    return secrets


def _parts(name: str, text: str) -> Iterator[tuple[str, str]]:
    """A value and the values inside it, each with its name."""
    yield name, _SCHEME.sub("", text.strip())
    for part_name, part in _NAMED_PART.findall(text):
        yield part_name, unquote(_SCHEME.sub("", part))
    for token in re.findall(r"\bBearer +([\w.~+/=-]+)", text):  # The word names it, whatever its header is called.
        yield "token", token
    for password, lone_user in _PASSWORD_IN_URL.findall(text):
        yield ("password", unquote(password)) if password else ("token", unquote(lone_user))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _is_surely_secret(name: str, value: str) -> bool:
    return bool(_SURE_NAME.search(name)) and not _ABOUT_A_SECRET.search(name) and not _is_plain(value)


def _is_secret(name: str, value: str) -> bool:
    """A name such as `key` often holds a column or a file, so there a value must be as long as keys that are issued."""
    if _is_surely_secret(name, value):
        return True
    if not _POSSIBLE_NAME.search(name) or _ABOUT_A_SECRET.search(name) or len(value) < _SHORTEST_ISSUED_KEY:
        return False
    is_words_or_file = re.fullmatch(r"\D*|.*\s.*|.*\.[a-z]{2,7}", value, re.DOTALL)
    return not is_words_or_file and not _is_plain(value)


def _is_plain(value: str) -> bool:
    """A short value, a number, one word, a placeholder or a path stands in ordinary text too."""
    if _PLACEHOLDER.fullmatch(_snake_case(value)):
        return True
    is_word_or_number = len(value) < _SHORTEST_ISSUED_KEY and re.fullmatch(r"[A-Z]?[a-z]+|[A-Z]+|[\d.]+", value)
    return len(value) < _SHORTEST_SECRET or bool(is_word_or_number) or os.path.exists(value)


def _map_texts(data: Any, change: Callable[[str, str], Any], name: str = "") -> Any:
    """A copy with `change(name, text)` in place of each text. Its name is the nearest key."""
    if isinstance(data, str):
        return change(name, data)
    if isinstance(data, Mapping):
        return {key: _map_texts(value, change, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_texts(value, change, name) for value in data]
    return data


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
