"""The embedded model: llama.cpp's server in a child process, on loopback."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import httpx
import psutil

from corral_nb.background import in_thread
from corral_nb.integrations.local.weights import (
    PINNED_COMMITS,
    SHORT_NAMES,
    cached_weights,
    fetch_weights,
    weights_digest,
)
from corral_nb.models.backend import Backend, Price
from corral_nb.models.completion import Completion, read_completion
from corral_nb.models.endpoint import post_chat
from corral_nb.models.faults import AgentFault, ModelError

FIRST_WINDOW = 8192  # Tokens. It grows with the prompts, since a model's whole window may take gigabytes.
_IN_EVERY_KEY = 8192  # Stored replies are keyed with it.
_PROBE_CALL = {"id": "probe0000", "type": "function", "function": {"name": "probe", "arguments": '{"word": "zq8"}'}}
_PROBE_SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}}
_PROBE = {
    "tools": [{"type": "function", "function": {"name": "probe", "description": "zq7", "parameters": _PROBE_SCHEMA}}],
    "messages": [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "", "tool_calls": [_PROBE_CALL]},
        {"role": "tool", "tool_call_id": _PROBE_CALL["id"], "content": "zq9"},
    ],
}
# What it means if a mark of the probe is missing from its prompt.
_FLAWS = {
    "zq7": "ignores native tools, so the model would see no documentation",
    "zq8": "does not write past calls, from which llama.cpp learns to parse them, so right calls would be lost",
    "zq9": "drops the tools' results",
}


class LlamaServer:
    def __init__(self, weights: Path, window: int) -> None:
        self.window = window
        key = secrets.token_hex(16)  # Other users of the machine can reach loopback too.
        self.headers = {"Authorization": f"Bearer {key}"}
        self.evaluated_tokens = 0
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        settings = {
            "weights": str(weights),
            "key": key,
            "context": window,
            "threads": min(allowed, psutil.cpu_count(logical=False) or allowed),
            "cache_mib": min(8192, psutil.virtual_memory().total // 3 >> 20),
        }
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("llama_server.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                # Threads that spin while they wait make two runs on the same cores crawl.
                env={"OMP_WAIT_POLICY": "passive", **os.environ},
                start_new_session=True,  # Interrupting a cell must not stop it.
            )
            assert self.process.stdin and self.process.stdout
            print(json.dumps(settings), file=self.process.stdin, flush=True)
            self.url = self.process.stdout.readline().strip()
            if not self.url:
                self.process.communicate()
                log.seek(0)
                said = log.read().decode(errors="replace").strip()[-500:]
                raise ModelError(
                    f"llama.cpp could not load {weights}. Check the file, or delete it to fetch it anew. {said}"
                )

    def ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        method = "GET" if body is None else "POST"
        with httpx.Client(trust_env=False, verify=False, timeout=600) as client:  # Plain HTTP: no certificates to load.
            return client.request(method, self.url + route, json=body, headers=self.headers).raise_for_status().json()

    def stop(self) -> None:
        self.process.communicate()  # It ends when its input closes.


_servers: dict[str, LlamaServer] = {}
_starting = threading.Lock()
_one_at_a_time = asyncio.Lock()  # Two models on the same cores crawl.


class LocalBackend(Backend):
    concurrency = 1
    default_parameters: ClassVar = {"max_tokens": 512, "seed": 0}
    shares_prefixes = True

    def __init__(self, source: str) -> None:
        self.source = SHORT_NAMES.get(source, source)

    def server(self, window: int = 0) -> LlamaServer:
        """Started on first use, and again if it has died or its window is smaller than this."""
        weights = fetch_weights(self.source)
        digest = weights_digest(weights)
        with _starting:
            if digest in _servers and _servers[digest].window < window:
                _servers.pop(digest).stop()
            if digest not in _servers or _servers[digest].process.poll() is not None:
                _servers[digest] = LlamaServer(weights, max(window, FIRST_WINDOW))
            return _servers[digest]

    def _grow_window(self) -> bool:
        """Double it, up to the model's own. Only that one's overflow may count against the agent."""
        server = self.server()
        largest = server.ask("/v1/models")["data"][0]["meta"]["n_ctx_train"]
        if server.window >= largest:
            return False
        self.server(min(2 * server.window, largest))
        return True

    def identity(self) -> Any:
        if commit := PINNED_COMMITS.get(self.source):
            return [f"{self.source}@{commit}", _IN_EVERY_KEY]
        # Before the download this matches no trial, so that an estimate need not start one.
        weights = cached_weights(self.source)
        return [weights_digest(weights) if weights else self.source, _IN_EVERY_KEY]

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:
        server = self.server()
        if not native:
            return
        try:
            prompt = server.ask("/apply-template", _PROBE)["prompt"]
        except httpx.HTTPStatusError:  # Some templates raise at a tool's role.
            prompt = ""
        if flaw := next((flaw for mark, flaw in _FLAWS.items() if mark not in prompt), None):
            raise ModelError(f"The chat template of {self.source} {flaw}. Choose another format: json, react or xml.")

    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        async with _one_at_a_time:
            while True:
                server = await in_thread(self.server)
                try:
                    completion = await self._send(server, body)
                except AgentFault as fault:
                    if fault.kind == "context_overflow" and await in_thread(self._grow_window):
                        continue
                    raise
                is_full = completion.cut_off and completion.input_tokens + completion.output_tokens >= server.window
                if not (is_full and await in_thread(self._grow_window)):
                    return completion

    async def _send(self, server: LlamaServer, body: dict[str, Any]) -> Completion:
        started = time.monotonic()  # Loading, and the wait for another model, are no part of the reply's time.
        # No timeout: max_tokens bounds the work, and a slow CPU must not fail the longer levels alone.
        response = await post_chat(
            f"{server.url}/v1/chat/completions", server.headers, {"model": "local", **body}, None
        )
        server.evaluated_tokens += response.get("timings", {}).get("prompt_n", 0)
        return replace(read_completion(response), seconds=time.monotonic() - started)

    def list_price(self) -> Price:
        return 0.0, 0.0, 0.0

    def count(self, request: dict[str, Any]) -> int:
        if not cached_weights(self.source):
            return super().count(request)
        server = self.server()
        prompt = server.ask("/apply-template", request)["prompt"]
        return len(server.ask("/tokenize", {"content": prompt})["tokens"])
