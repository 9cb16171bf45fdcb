"""What replies are filed under. A change here makes every user pay for their stored replies again."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import pydantic

from corral_nb.credentials import without_secrets
from corral_nb.models.model import Model


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def model_key(model: Model) -> str:
    route = ["function", model.label] if callable(model.name) else model.backend.identity()
    parameters = json.dumps(without_secrets(model.parameters), sort_keys=True, default=_as_data)
    return digest(route, json.loads(parameters, parse_int=float))  # So that a temperature of 0 is one of 0.0.


def _as_data(parameter: Any) -> Any:
    if isinstance(parameter, type) and issubclass(parameter, pydantic.BaseModel):  # As in response_format.
        return parameter.model_json_schema()
    if hasattr(parameter, "tolist"):  # One of numpy's.
        return parameter.tolist()
    if type(parameter).__repr__ is object.__repr__ or callable(parameter):  # Its repr is an address in memory.
        return getattr(parameter, "__qualname__", type(parameter).__qualname__)
    return repr(parameter)
