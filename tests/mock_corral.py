"""Servers in the shapes that Corral's two generations answer with. Each task holds one live trial."""

import asyncio
from collections import defaultdict

from aiohttp import web


class MockCorral:
    def __init__(self, generation, chain=False):
        self.generation, self.chain = generation, chain
        self.calls, self.log = defaultdict(list), []
        self.delay, self.broken, self.read_answer = 0, None, str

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
        if route in (None, "trials") or (early and route in ("surrender", "configure")):
            return web.json_response({"detail": "Not Found"}, status=404)
        self.log.append((task, route))
        if route == self.broken:
            return web.json_response({"detail": "Crashed"}, status=500)
        if route == "tools/execute":
            body = await request.json()
            if isinstance(body["arguments"].get("item"), dict):
                return web.json_response({"detail": "Not a str"}, status=400)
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
            try:
                self.read_answer(answer)
            except ValueError:
                return web.Response(status=500, text="Internal Server Error")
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


class LateCorral:
    """Late generation B: trials side by side, dependencies, and tasks that the client must run one at a time."""

    def __init__(self, needs=None, modes=None, has_workers=False):
        self.needs, self.modes, self.has_workers = needs or {}, modes or {}, has_workers
        self.answers, self.submitted, self.live, self.together = {}, [], {}, []

    def app(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        return app

    async def handle(self, request):
        facts = {
            "/tasks": list(self.needs or self.modes),
            "/dependency_chain": {"dependency_chain": any(self.needs.values())},
            "/dependency_graph": self.needs,
            "/concurrency": self.modes,
            "/trial_worker": {"active": self.has_workers, "size": None},
        }
        if request.path in facts:
            return web.json_response(facts[request.path])
        _, name, route = [*request.match_info["path"].split("/", 2), None][:3]
        task = self.live.get(name, name)
        if request.method == "DELETE":
            del self.live[name]
        elif route == "trials":
            self.live[opened := f"tr_{len(self.together)}"] = task
            self.together.append(list(self.live.values()))
            return web.json_response({"trial_runtime_id": opened})
        elif route == "prompt":
            needs = self.needs.get(task, [])
            if not set(needs) <= set(self.answers):
                return web.Response(status=500, text="Internal Server Error")
            return web.json_response({"prompt": " ".join([task, *(self.answers[each] for each in needs)])})
        elif route == "tools":
            level = request.query["verbosity"] if self.needs.get(task) else "minimal"
            return web.json_response({"tools": MockCorral("B").tools(level)})
        elif route == "submit":
            await asyncio.sleep(0.05)
            self.answers[task] = (await request.json())["answer"]
            self.submitted.append(task)
        elif route == "surrender":
            self.answers[task] = "surrendered"
        return web.json_response({"score": float(route == "submit")})
