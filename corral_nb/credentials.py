"""Keep credentials out of keys, messages and the study file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile(r"(?i)api_?key|secret|password|credential|authorization|access_key|headers|(^|_)token$")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Servers echo keys in their errors, and errors are stored and shown."""
    for secret in [*secrets, *(value for name, value in os.environ.items() if is_secret_name(name))]:
        if len(secret) >= 6:
            text = text.replace(secret, "***")
    return re.sub(r"(?<=://)[^/\s@]+@|\bsk-[\w*-]{6,}|(?<=[?&]key=)[^&\s]+", "***", text)
