"""Servers in the shapes that Corral's two generations answer with. Each task holds one live trial."""

import asyncio
from collections import defaultdict

from aiohttp import web


class MockCorral:
    def __init__(self, generation, chain=False):
        self.generation, self.chain = generation, chain
        self.calls, self.log = defaultdict(list), []
        self.delay, self.broken = 0, None

    def app(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        return app

    def tools(self, level):
        prose = {} if level == "minimal" else {"description": f"The item, at {level}."}
        if self.generation == "B":
            parameters = {"type": "object", "properties": {"item": {"type": "string", **prose}}, "required": ["item"]}
            return [
                {"type": "function", "function": {"name": "weigh", "description": "Weighs.", "parameters": parameters}}
            ]
        more = {**prose, "default": None, "choices": None} if prose else {}
        return [
            {
                "name": "weigh",
                "description": "Weighs.",
                "arguments": [{"name": "item", "type": "str", "required": True, **more}],
            }
        ]

    async def handle(self, request):
        _, task, route = [*request.match_info["path"].split("/", 2), None, None][:3]
        early = self.generation == "early A"
        if request.path in ("/tasks", "/dependency_chain"):
            return web.json_response(["t1", "t2"] if request.path == "/tasks" else {"dependency_chain": self.chain})
        if route == "trials" or (early and route in ("surrender", "configure")):
            return web.json_response({"detail": "Not Found"}, status=404)
        self.log.append((task, route))
        if route == self.broken:
            return web.json_response({"detail": "Crashed"}, status=500)
        if route == "tools/execute":
            body = await request.json()
            self.calls[task].append(body)
            await asyncio.sleep(self.delay)
            fine = "item" in body["arguments"]
            outcome = (
                {"result": "180", "status": "success"}
                if fine
                else {"status": "invalid_args", "error_message": "No item"}
            )
            return web.json_response({"result": {"result": None, "error_message": None, **body, **outcome}})
        if route in ("submit", "surrender"):
            # Full marks need exactly one call, so that state leaking from another trial shows.
            answer = (await request.json())["answer"] if route == "submit" else None
            score = float(len(self.calls.pop(task, [])) == 1 and answer == "180")
            return web.json_response({"score": score, "trial_id": "1", "state": {"trial_id": "0"}})
        if route == "tools":
            return web.json_response({"tools": self.tools(request.query["verbosity"])})
        status = {
            "is_completed" if early else "is_attempted": False,
            "tool_statistics": {"total_calls": len(self.calls[task])},
        }
        prompt = [{"type": "text", "text": "Weigh the pear."}] if task == "t2" else "Weigh the pear."
        return web.json_response({"prompt": {"prompt": prompt}, "status": status, "configure": {}}[route])
