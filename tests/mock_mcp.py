"""An MCP server over stdio, written by hand so that it starts at once and can misbehave.

Each start adds its process id to the file that LOG names.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

READERS = ["look", "fail", "refuse", "die", "hang", "picture", "settings", "spawn", "read", "slow"]
TOOLS = [
    {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name in READERS}}
    for name in [*READERS, "count", "append"]
]  # fmt: skip
if "--bad-schema" in sys.argv:
    TOOLS.insert(0, {"name": "bad", "inputSchema": {"type": "string"}})
if "--app" in sys.argv:
    TOOLS[0]["_meta"], TOOLS[1]["_meta"] = {"ui": {"visibility": ["app"]}}, {"ui": {"visibility": ["app", "model"]}}
if "--tasks" in sys.argv:
    TOOLS[0]["execution"], TOOLS[1]["execution"] = {"taskSupport": "optional"}, {"taskSupport": "required"}
calls = []


def note(pid):
    with open(os.environ.get("LOG", os.devnull), "a") as log:
        print(pid, file=log)


def call(name):
    calls.append(name)
    text = str(len(calls)) if name == "count" else "42"
    if name == "picture" and "--grows" in sys.argv:
        TOOLS.append({"name": "peel", "inputSchema": {"type": "object"}})
    if "--announces" in sys.argv:
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
    if name == "die":
        sys.exit(f"Giving up with {sys.argv[1:]} and {dict(os.environ).get('SETTING')}")
    if name == "hang":
        time.sleep(600)
    if name == "slow":
        time.sleep(0.4)
    if name == "read":
        text = Path("weight.txt").read_text()
    if name == "picture":
        return {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}, {"type": "text", "text": text}]}
    if name == "settings":
        text = json.dumps([sys.argv[1:], os.environ.get("MODE"), os.environ.get("DB_PASSWORD")])
    if name == "spawn":
        note(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdout=subprocess.DEVNULL).pid)
    if name == "append":
        with open("lines.txt", "a") as file:
            file.write("x")
        text = Path("lines.txt").read_text()
    return {
        "content": [{"type": "text", "text": "No such pear." if name == "fail" else text}],
        "isError": name == "fail",
    }


def answer(method, params):
    offers = "resources" if "--no-tools" in sys.argv else "tools"
    if "--noisy" in sys.argv:
        print(f"Answering {method}")
    if "--newest" in sys.argv:  # It has no `initialize`.
        common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if method == "server/discover":
            return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **common}}
        if method == "tools/list":
            return {"result": {"tools": TOOLS[:1], **common}}
    elif method == "server/discover":
        sys.exit("Older servers die of this.")
    elif method == "initialize":
        about = {"serverInfo": {"name": "pears", "version": "1"}, "instructions": "Weigh twice."}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {offers: {}}, **about}}
    if method == "tools/list" and "--empty-cursor" in sys.argv:
        if params.get("cursor") != "" or "starts again" in sys.argv:
            return {"result": {"tools": TOOLS[:1], "nextCursor": ""}}
        if "goes on" in sys.argv:
            return {"result": {"tools": TOOLS[1:2]}}
    elif method == "tools/call" and "--demanding" in sys.argv:
        return {"error": {"code": -32021, "message": "This needs the tasks extension."}}
    elif method == "tools/list" and offers == "tools":
        start = int(params.get("cursor") or 0)
        following = "0" if "--endless" in sys.argv else str(start + 4)
        return {
            "result": {"tools": TOOLS[start : start + 4], "nextCursor": following if start + 4 < len(TOOLS) else None}
        }
    if method == "tools/call" and params["name"] != "refuse":
        return {"result": call(params["name"])}
    return {"error": {"code": -32000 if method == "tools/call" else -32601, "message": "Not today."}}


if __name__ == "__main__":
    note(os.getpid())
    if "--mute" in sys.argv:
        time.sleep(600)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
