"""An MCP server that starts at once and misbehaves on request. Its one argument is a plan, in JSON."""

import json
import os
import subprocess
import sys
import time

TOOLS = [{"name": "do", "description": "Does as it is told", "inputSchema": {"type": "object"}}]
PROMPT = {"name": "plan trip", "arguments": [{"name": "city", "required": True}, {"name": "wish"}]}
PAGE = 100


class Stub:
    def __init__(self, plan, send):
        self.plan, self.send = plan, send
        self.tools = list(plan.get("tools", TOOLS))
        self.tools += [
            {"name": f"tool_{n}", "description": f"Counts the widgets of shelf{n}. " * 5, "inputSchema": {}}
            for n in range(plan.get("more", 0))
        ]
        self.heard = []

    def hear(self, message):
        self.heard.append(message)
        if "method" in message and "id" in message:
            handle = getattr(self, message["method"].replace("/", "_"), None)
            if handle is None:
                self.send({"id": message["id"], "error": {"code": -32601, "message": "No such method"}})
            elif (result := handle(message.get("params", {}))) is not None:
                self.send({"id": message["id"], "result": result})

    def initialize(self, params):
        able = {name: {} for name in self.plan.get("has", ["tools"])}
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": able,
            "serverInfo": {"name": self.plan.get("title", "stub"), "version": "1"},
            "instructions": self.plan.get("instructions", ""),
        }

    def ping(self, params):
        self.send({"id": self.heard[-1]["id"], **self.plan.get("ping", {"result": {}})})

    def tools_list(self, params):
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(self.tools) else {}
        return {"tools": self.tools[start : start + PAGE], **more}

    def prompts_list(self, params):
        return {"prompts": [PROMPT]}

    def prompts_get(self, params):
        return {"messages": [{"role": "user", "content": text(json.dumps(params["arguments"]))}]}

    def resources_list(self, params):
        return {"resources": [{"uri": "note://one", "name": "The first note"}]}

    def resources_read(self, params):
        return {"contents": [{"uri": params["uri"], "text": "Buy milk"}]}

    def tools_call(self, params):
        if "answer" in self.plan:
            return self.plan["answer"]
        match params["arguments"]:
            case {"result": result}:
                return result
            case {"exit": code}:
                print("it all went wrong", file=sys.stderr, flush=True)
                os._exit(code)
            case {"stall": _}:
                token = params["_meta"]["progressToken"]
                progress = {"progressToken": token, "progress": 1, "total": 4, "message": "digging"}
                return self.send({"method": "notifications/progress", "params": progress})
            case {"add": name}:
                self.tools.append({"name": name, "inputSchema": {"type": "object"}})
                self.send({"method": "notifications/tools/list_changed"})
            case {"ask": request}:
                self.send({"id": "asked", **request})
            case {"write": name}:
                with open(name, "w") as file:
                    file.write("by the server")
            case {"tell": what}:
                return {"content": [text(json.dumps({"env": dict(os.environ), "heard": self.heard}[what]))]}
        return {"content": [text(json.dumps({params["name"]: params["arguments"]}))]}


def text(words):
    return {"type": "text", "text": words}


def main(plan):
    if "pids" in plan:
        child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, start_new_session=True)
        with open(plan["pids"], "a") as file:
            file.write(f"{os.getpid()}\n{child.pid}\n")
    while "wait_for" in plan and not os.path.exists(plan["wait_for"]):
        time.sleep(0.01)
    if "dies" in plan:
        sys.exit(f"{plan['dies']} {os.environ.get('GIVEN')}")
    print("Starting up, and saying so in the wrong place", flush=True)
    stub = Stub(plan, lambda message: print(json.dumps({"jsonrpc": "2.0", **message}), flush=True))
    for line in sys.stdin:
        stub.hear(json.loads(line))
    time.sleep(plan.get("lingers", 0))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
