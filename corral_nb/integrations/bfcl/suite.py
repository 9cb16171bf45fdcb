"""The Berkeley Function Calling Leaderboard as first-reply suites.

The data is by Huanzhi Mao, Shishir Patil and the Sky Computing Lab, under Apache-2.0.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from corral_nb.files import cache, json_rows
from corral_nb.integrations.bfcl.scorer import score
from corral_nb.suites.suite import Suite
from corral_nb.suites.task import Task
from corral_nb.tools.schemas import Schema, transform
from corral_nb.tools.tool import Tool

CATEGORIES = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "irrelevance",
    "live_simple",
    "live_multiple",
)
RELEASE = "2026.3.23"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"
# No call can pass these: their gold contradicts their schema.
BROKEN = ("live_simple_106-63-0", "live_simple_112-68-0", "live_multiple_862-181-3", "live_multiple_964-207-0")
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def load_bfcl(category: str, folder: str | os.PathLike[str] | None) -> Suite:
    if category not in CATEGORIES:
        choices = ", ".join(f"bfcl/{known}" for known in CATEGORIES)
        raise ValueError(f"No suite 'bfcl/{category}'. Choose from: {choices}.")
    data: Any = Path(folder).expanduser() if folder else zipfile.Path(fetch_wheel(), "bfcl_eval/data/")
    for inner in (data / "bfcl_eval" / "data", data / "data"):  # The user may name a folder above the data.
        if (inner / "possible_answer").exists():
            data = inner
            break
    name = f"BFCL_v4_{category}.json"
    answers = [] if category == "irrelevance" else _rows(data / "possible_answer" / name)
    gold = {row["id"]: row["ground_truth"] for row in answers}
    rows = [row for row in _rows(data / name) if row["id"] not in BROKEN]
    if missing := [row["id"] for row in rows if row["id"] not in gold and category != "irrelevance"]:
        raise ValueError(f"{missing[0]} has no answer in possible_answer/{name}. Use the files of bfcl-eval {RELEASE}.")
    tasks = [_task(row, gold.get(row["id"], [])) for row in rows]
    return Suite(f"bfcl/{category}", tasks=tasks, scorer=score, mode="first_reply")


def _rows(file: Any) -> list[dict[str, Any]]:
    if not file.is_file():
        raise FileNotFoundError(f"No BFCL data at {file}. Name the folder bfcl_eval/data of bfcl-eval {RELEASE}.")
    with file.open(encoding="utf-8-sig") as lines:
        return [row.value for row in json_rows(lines, file, lambda only_row: [only_row])]


def _task(row: dict[str, Any], gold: list[dict[str, Any]]) -> Task:
    """Providers refuse dots in names, so every format shows underscores. `metadata["names"]` leads back."""
    names: dict[str, str] = {}
    for function in row["function"]:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", function["name"])
        while name in names:
            name += "_"
        names[name] = function["name"]
    tools = [
        Tool.from_schema({**function, "name": name, "parameters": transform(function["parameters"], _as_json_schema)})
        for name, function in zip(names, row["function"], strict=True)
    ]
    return Task(row["id"], row["question"][0], target=gold, tools=tools, metadata={"names": names})


def _as_json_schema(node: Schema) -> Schema:
    node.pop("optional", None)  # It repeats `required`, and is no keyword of JSON Schema.
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if (kind := node.pop("type", "any")) != "any":
        node = {"type": _TYPES.get(kind, kind), **node}
    return node


def fetch_wheel() -> Path:
    """The makers' wheel, from the user's package index, without its dependencies. It is read, never installed."""
    wheel = cache("bfcl") / f"bfcl_eval-{RELEASE}-py3-none-any.whl"
    if _is_intact(wheel):
        return wheel
    advice = "Or name a folder that has its data: cn.load_suite(name, folder=...)."
    with tempfile.TemporaryDirectory(dir=wheel.parent) as folder:
        options = ["--no-deps", "--only-binary=:all:", "--quiet", "--dest", folder]
        done = subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, f"bfcl-eval=={RELEASE}"], capture_output=True
        )
        if done.returncode:
            raise OSError(f"pip could not download bfcl-eval {RELEASE}. Check the network. {advice}")
        if not _is_intact(fetched := Path(folder, wheel.name)):
            raise OSError(f"The download of bfcl-eval {RELEASE} has the wrong checksum. Try again. {advice}")
        fetched.replace(wheel)
    return wheel


def _is_intact(wheel: Path) -> bool:
    return wheel.is_file() and hashlib.sha256(wheel.read_bytes()).hexdigest() == SHA256
