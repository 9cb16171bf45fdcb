"""A stored trial as a list of messages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from corral_nb.agent.formats.base import first_request
from corral_nb.design import Design
from corral_nb.store import Store


@dataclass
class Origin:
    """What a study file knows beyond its trials' columns."""

    store: Store
    design: Design
    outside: int  # Trials in the file that the plan does not use.
    details: pd.DataFrame  # For each trial: its key, the kinds of its errors and repairs, and its fault.

    def transcript(self, key: str) -> list[dict[str, Any]]:
        return read_transcript(self.store, key)


def read_transcript(source: Store, key: str) -> list[dict[str, Any]]:
    with source.reader() as store:
        trial, preamble = store.trial(key)
    messages = first_request(preamble, trial.prompt)["messages"] if trial.prompt else []
    if messages and "tools" in preamble:
        messages[0] = {**messages[0], "tools": preamble["tools"]}
    for step in trial.steps:
        calls = [{"name": call["name"], "arguments": call["arguments"]} for call in step["calls"]]
        messages.append({**step["reply"], "calls": calls, "repairs": step["repairs"], "error": step["error"]})
        messages += [
            {"role": "tool", "name": call["name"], "content": call["observation"], "error": call["error"]}
            for call in step["calls"]
            if "observation" in call
        ]
    return messages + ([{"role": trial.status, "content": trial.error}] if trial.error else [])
