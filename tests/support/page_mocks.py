"""A stand-in for a server of several models, between the chat page and a real server of `demo`."""

import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import BrowserContext, Route

from tests.support.server import Server


class MockModels:
    """Offers more models than one. With `holds`, a load stays at 40% until `finish_loading`."""

    def __init__(self, context: BrowserContext, server: Server) -> None:
        self.states = {"demo": "loaded", "other": "stored", "embedder": "stored"}
        self.holds = False
        self._server = server
        self._waiting: list[Route] = []
        context.route("**/v1/models", self._list)
        context.route(re.compile(r"/status(\?|$)"), self._status)
        context.route(re.compile(r"/(api/generate|v1/chat/completions)$"), self._load)

    def finish_loading(self, error: str = "") -> None:
        for route in self._waiting:
            self.states[route.request.post_data_json["model"]] = "stored" if error else "loaded"
            if error:
                route.fulfill(status=500, json={"error": error})
            else:
                route.continue_()
        self._waiting = []

    def _list(self, route: Route) -> None:
        def entry(name: str, state: str) -> dict:
            traits = {"can_see": False, "can_think": True} if state == "loaded" else {}
            progress = {"stored": 0, "loading": 0.4, "loaded": 1}[state]
            task = "embed" if name == "embedder" else "generate"
            sluice = {"state": state, "progress": progress, "task": task, **traits}
            return {"id": name, "context_length": 4096, "sluice": sluice}

        route.fulfill(json={"data": [entry(*pair) for pair in self.states.items()]})

    def _status(self, route: Route) -> None:
        status = self._server.status()
        (name,) = parse_qs(urlsplit(route.request.url).query).get("model", ["demo"])
        if self.states.get(name) != "loaded":
            kept = {key: status[key] for key in ("schema_version", "ready", "instance", "http", "memory_actual")}
            status = kept | {"model": None, "memory_plan": {"budget_bytes": status["memory_plan"]["budget_bytes"]}}
        route.fulfill(json=status)

    def _load(self, route: Route) -> None:
        name = route.request.post_data_json.get("model", "demo")
        if self.states[name] == "loaded":
            return route.continue_()
        self.states[name] = "loading"
        self._waiting.append(route)
        if not self.holds:
            self.finish_loading()
