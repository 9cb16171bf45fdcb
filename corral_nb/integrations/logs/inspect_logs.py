"""Inspect AI's logs, as conversations in Chat Completions."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from corral_nb.dialects.base import Json


def samples_in_archive(path: Path) -> Iterator[tuple[str, Json]]:
    """An .eval file is a zip file in Zstandard, with a JSON file for each sample."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    with zipfile.ZipFile(path) as archive:
        for name in dict.fromkeys(archive.namelist()):  # A sample that was written again stands twice.
            if name.startswith("samples/") and name.endswith(".json"):
                try:
                    sample = json.loads(archive.read(name))
                except Exception as error:  # Each way of packing has errors of its own.
                    raise ValueError(f"{path}, {name}: this cannot be read ({error}). Copy the file anew.") from None
                yield name, {"eval": {}, "samples": [sample]}


def is_inspects(record: Json) -> bool:
    return isinstance(record.get("eval"), dict)


def conversations_in(log: Json) -> Iterator[Json]:
    """The epochs of a sample are one group."""
    if not log.get("samples"):
        raise ValueError("a log of Inspect AI's with no samples. Run it with log_samples=True.")
    for sample in log["samples"]:
        attachments = sample.get("attachments") or {}
        requests = [event for event in sample.get("events", ()) if event["event"] == "model"]
        tools = {tool["name"]: tool for request in requests for tool in request["tools"]}
        yield {
            **(sample.get("metadata") or {}),
            **{name: score["value"] for name, score in (sample.get("scores") or {}).items()},
            "conversation_id": f"sample {sample['id']}",
            "messages": [_message(message) for message in _attached(sample["messages"], attachments)],
            "tools": [_tool(tool) for tool in _attached(list(tools.values()), attachments)],
        }


def _attached(value: Any, attachments: dict[str, str]) -> Any:
    """A long text is kept once, under its hash."""
    if isinstance(value, dict):
        return {key: _attached(each, attachments) for key, each in value.items()}
    if isinstance(value, list):
        return [_attached(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments[value.removeprefix("attachment://")]
    return value


def _tool(tool: Json) -> Json:
    return {name: tool[name] for name in ("name", "description", "parameters")}


def _message(message: Json) -> Json:
    content = message["content"]
    if message.get("error"):
        content = f"Error: {message['error']['message']}"  # As Inspect sends it.
    elif isinstance(content, list):
        content = [_block(block) for block in content if block["type"] != "data"]  # That is a provider's own.
    calls = [
        {"id": call["id"], "name": call["function"], "arguments": call["arguments"]}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "content": content, "tool_calls": calls}


def _block(block: Json) -> Json:
    if block["type"] == "image" and block["image"].startswith(("data:", "http")):
        return {"type": "image_url", "image_url": {"url": block["image"]}}
    return {"type": "server_tool_use"} if block["type"] == "tool_use" else block
