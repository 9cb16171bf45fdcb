"""A loopback server that answers in each provider's wire format, for real litellm to talk to."""

import json

from aiohttp import web

import corral_nb as cn

ARGUMENTS = {"item": "pear"}
SIGNATURE = "U0lHTkVE"
NAME = "lab_weigh"
# Each reply reports 100 input tokens, 60 of them cached, and 10 output tokens, 4 of them reasoning, where it can.


class StandIn:
    """Gives `replies` in turn, and then the last again. Each is a body, or a status and a body."""

    def __init__(self):
        self.replies, self.paths, self.requests = [], [], []

    def app(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        return app

    async def handle(self, request):
        if request.path.endswith("/api/show"):
            return web.json_response({"template": "{{ .Tools }}", "capabilities": ["tools"], "model_info": {}})
        self.paths.append(request.path)
        self.requests.append(await request.json())
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        return web.json_response(body, status=status)

    def model(self, name, **options):
        provider = name.partition("/")[0]
        keys = {"api_key": "stand-in-key"}
        if provider == "bedrock":
            keys = {
                "aws_access_key_id": "stand-in",
                "aws_secret_access_key": "stand-in",
                "aws_region_name": "us-east-1",
            }
        path = "" if provider in ("anthropic", "gemini", "bedrock", "ollama_chat") else "/v1"
        return cn.Model(name, api_base=self.url + path, **keys, **options)


def error(status, message, /, **fields):
    return status, {"error": {"message": message, **fields}}


def chat(content="42", finish="stop", **fields):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 110,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **fields}}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def chat_call(**fields):
    call = {"id": "call_1", "type": "function", "function": {"name": NAME, "arguments": json.dumps(ARGUMENTS)}}
    return chat(None, "tool_calls", tool_calls=[call], **fields)


def responses(*output):
    usage = {
        "input_tokens": 100,
        "output_tokens": 10,
        "total_tokens": 110,
        "input_tokens_details": {"cached_tokens": 60},
        "output_tokens_details": {"reasoning_tokens": 4},
    }
    fixed = {"id": "resp_1", "object": "response", "created_at": 1, "status": "completed", "model": "gpt-5-codex"}
    return {**fixed, "parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": output, "usage": usage}


def responses_message(part):
    return responses({"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": [part]})


def claude(*content, stop="end_turn"):
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10}
    fixed = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    return {**fixed, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def gemini(*parts, finish="STOP"):
    counts = {"prompt": 100, "cachedContent": 60, "candidates": 6, "thoughts": 4, "total": 110}
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    return {
        "candidates": [{**content, "finishReason": finish, "index": 0}],
        "usageMetadata": {f"{name}TokenCount": count for name, count in counts.items()},
    }


def converse(*content, stop="end_turn"):
    usage = {"inputTokens": 40, "cacheReadInputTokens": 60, "outputTokens": 10, "totalTokens": 110}
    return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": stop, "usage": usage}


def ollama(content="42", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return {"message": message, "done": True, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 10}
