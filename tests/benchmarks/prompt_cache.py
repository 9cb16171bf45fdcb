"""What an ablation pays a provider with a prompt cache. From tests/: python -m benchmarks.prompt_cache"""

import asyncio
import json
import time
import warnings

from aiohttp import web

import corral_nb as cn

from helpers import serving

WRITE, READ = 1.25, 0.1


class CachingProvider:
    """Bills a prefix at 1.25 of the list price until a reply to it has come, and at 0.1 after."""

    def __init__(self, latency):
        self.latency, self.cached, self.requests, self.misses = latency, set(), 0, 0
        self.listed = self.billed = 0.0
        self.began = self.ended = None
        self.app = web.Application(client_max_size=64 << 20)
        self.app.router.add_post("/v1/chat/completions", self.chat)

    async def chat(self, request):
        body = await request.json()
        prefix, rest = json.dumps([body["tools"], body["messages"][0]]), json.dumps(body["messages"][1:])
        self.began, self.requests = self.began or time.monotonic(), self.requests + 1
        self.misses += prefix not in self.cached
        self.listed += len(prefix) + len(rest)
        self.billed += len(prefix) * (READ if prefix in self.cached else WRITE) + len(rest)
        await asyncio.sleep(self.latency)
        self.cached.add(prefix)
        self.ended = time.monotonic()
        call = {"name": body["messages"][-1]["content"].split()[1], "arguments": '{"x": 1}'}
        message = {"content": None, "tool_calls": [{"id": "c", "type": "function", "function": call}]}
        usage = {"prompt_tokens": (len(prefix) + len(rest)) // 4, "completion_tokens": 10}
        return web.json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage})


def suite_of(tools, tasks_a_tool, sentences):
    def tool(number):
        rules = " ".join(f"Rule {rule} of tool {number} is kept for the record." for rule in range(sentences))
        parameters = {"properties": {"x": {"type": "integer"}}}
        return cn.Tool.from_schema({"name": f"t{number}", "description": f"Do it. {rules}", "parameters": parameters})

    tasks = [
        cn.Task(f"{number}-{index}", f"Use t{number} for case {index}.", target=f"t{number}(1)")
        for number in range(tools)
        for index in range(tasks_a_tool)
    ]
    return cn.Suite(
        "cache", tools=map(tool, range(tools)), tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply"
    )


def measure(name, work, tasks_a_tool, latency=0.2):
    provider = CachingProvider(latency)
    with serving(provider.app) as address:
        model = cn.Model("endpoint/m", api_base=f"{address}/v1", temperature=0, price=(1, 0, READ))
        study = cn.Study(suite_of(20, tasks_a_tool, 10), model, levels="full", formats="native", path=None)
        work(study)
    busy = provider.requests * latency / 8
    print(
        f"{name}: {provider.requests} requests, {len(provider.cached)} prefixes, {provider.misses} misses; "
        f"{provider.billed / provider.listed:.3f} of the list price, "
        f"in {(provider.ended - provider.began) / busy:.2f} times the time of eight busy lanes"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measure("Ablation, 20 tasks a tool", lambda study: cn.ablate(study), 20)
    measure("Ablation, 6 tasks a tool", lambda study: cn.ablate(study), 6)
    measure("Study of one level", lambda study: study.run(), 20)
