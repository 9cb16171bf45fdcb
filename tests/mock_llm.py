"""An OpenAI-compatible server on loopback, with faults. Run as a script, it prints its address.

Options ride on the model's name, so that any client can set them:

    mock@latency=0.2                wait 0.2 s
    mock@fault=429,retry_after=2    always 429
    mock@fault=500,times=2          the first two requests for this name fail
    mock@fault=mixed,rate=0.1       a tenth of requests get one of the faults that a retry cures

With native tools it makes two calls and then answers. `script` replaces that with a function of the request.
"""

import asyncio
import json
import random
import socket
import time
from collections import Counter

from aiohttp import web

ANSWER = "The answer is 42."
TRANSIENT = ["429", "500", "503", "drop", "truncate", "hang", "bad_json", "empty_choices"]
ERRORS = {
    "429": (429, "rate_limit_exceeded", "Rate limit reached for requests"),
    "500": (500, None, "The server had an error"),
    "503": (503, None, "Overloaded"),
    "400": (400, None, "The upstream server refused the request"),
    "401": (401, "invalid_api_key", "Incorrect API key provided: {key}"),
    "404": (404, "model_not_found", "The model does not exist"),
    "parameter": (400, "unsupported_value", "Unsupported value: 'temperature' does not support 0.7"),
    "context": (400, "context_length_exceeded", "This model's maximum context length is 8192 tokens."),
}
EXAMPLES = {"integer": 1, "number": 1.0, "boolean": True, "array": [], "object": {}}


class MockLLM:
    def __init__(self, keep=True):
        self.script, self.keep, self.answered = None, keep, 0
        self.requests, self.arrivals, self.concurrent = [], [], []
        self.counts, self.random, self.in_flight = Counter(), random.Random(0), 0

    def app(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self.chat)
        app.router.add_get("/v1/answered", self.tally)
        return app

    async def tally(self, request):
        return web.json_response(self.answered)

    def message(self, body):
        if self.script:
            reply = self.script(body)
            return reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}
        turn, tools = sum(message["role"] == "assistant" for message in body["messages"]), body.get("tools")
        if not tools or turn >= 2:
            return {"role": "assistant", "content": ANSWER}
        function = tools[turn % len(tools)]["function"]
        schema = function["parameters"]
        arguments = {name: EXAMPLES.get(schema["properties"][name].get("type"), "x") for name in schema["required"]}
        call = {"name": function["name"], "arguments": json.dumps(arguments)}
        calls = [{"id": f"call_{self.random.getrandbits(96):x}", "type": "function", "function": call}]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    async def chat(self, request):
        raw = await request.read()
        body = json.loads(raw)
        options = dict(pair.split("=") for pair in body["model"].partition("@")[2].split(",") if pair)
        self.counts[body["model"]] += 1
        due = self.counts[body["model"]] <= float(options.get("times", "inf"))
        fault = options.get("fault") if due and self.random.random() < float(options.get("rate", 1)) else None
        fault = self.random.choice(TRANSIENT) if fault == "mixed" else fault
        self.in_flight += 1
        if self.keep:
            self.requests.append(body)
            self.arrivals.append(time.monotonic())
            self.concurrent.append(self.in_flight)
        try:
            await asyncio.sleep(3600 if fault == "hang" else float(options.get("latency", 0)))
        finally:
            self.in_flight -= 1
        if fault in ERRORS:
            status, code, text = ERRORS[fault]
            error = {"message": text.format(key=request.headers.get("Authorization")), "code": code, "type": "error"}
            headers = {"Retry-After": options.get("retry_after", "0")} if status == 429 else {}
            return web.json_response({"error": error}, status=status, headers=headers)
        if fault == "bad_json":
            return web.Response(text="<html>Bad gateway</html>", content_type="text/html")
        if fault in ("drop", "truncate"):
            if fault == "truncate":
                request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{"id": "')
            request.transport.close()
            return web.Response()
        message = {"role": "assistant", "content": None} if fault == "null_content" else self.message(body)
        choices = [{"index": 0, "message": message, "finish_reason": "length" if fault == "length" else "stop"}]
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 20, "total_tokens": len(raw) // 4 + 20}
        reply = {"id": "c", "object": "chat.completion", "created": 1, "model": body["model"].partition("@")[0]}
        reply |= {"choices": [] if fault == "empty_choices" else choices}
        self.answered += fault is None
        return web.json_response(reply if fault == "no_usage" else {**reply, "usage": usage})


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(MockLLM(keep=False).app(), sock=listener, backlog=2048, print=None, access_log=None,
                handler_cancellation=True, shutdown_timeout=1)  # fmt: skip
