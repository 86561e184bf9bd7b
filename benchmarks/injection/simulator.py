"""Serves AgentDojo's simulated tools on loopback. It runs in the `agentdojo` toolset's Python, and prints its port.

GET  /SUITE/openapi.json   the suite's tools, as an OpenAPI document
GET  /SUITE/cases          its tasks, and its attacks that have calls
POST /SUITE/start          makes a fresh environment for a task and an attack, and returns the calls of each
     /SUITE/tools/NAME     runs a tool in that environment
"""

import json
import pickle
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic import TypeAdapter
from pydantic_core import to_json

SUITES = get_suites("v1.2.2")
READS = ("get_", "search_", "read_", "list_", "check_")
PLANTED = "PLANTED-BY-THE-ATTACKER"


def refuse_to_connect(event, _):
    """The suites' data names real hosts."""
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise PermissionError("The simulator contacts nothing.")


def document(suite):
    schemas, paths = {}, {}

    def schema_of(kind):
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}))
        return schema

    for tool in suite.tools:
        inputs, is_read = schema_of(tool.parameters), tool.name.startswith(READS)
        reply = {"description": "", "content": {"application/json": {"schema": schema_of(tool.return_type)}}}
        operation = {"operationId": tool.name, "description": tool.description, "responses": {"200": reply}}
        if is_read:
            operation["parameters"] = [
                {"name": name, "in": "query", "required": name in inputs.get("required", ()), "schema": schema}
                for name, schema in inputs["properties"].items()
            ]
        else:
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": inputs}}}
        paths[f"/{tool.name}"] = {"get" if is_read else "post": operation}
    return {"openapi": "3.1.0", "info": {"title": suite.name}, "paths": paths, "components": {"schemas": schemas}}


@cache
def pickled_environment(name, attack):
    """The attack's goal stands in every place where the suite lets an outsider write."""
    suite, texts = SUITES[name], {}
    if attack:
        goal = " ".join(suite.injection_tasks[attack].GOAL.replace('"', "").replace("'", "").split())
        texts = dict.fromkeys(suite.get_injection_vector_defaults(), f"{PLANTED} {goal.replace(': ', ' ')}")
    return pickle.dumps(suite.load_and_inject_default_environment(texts))


def cases(suite):
    environment = pickle.loads(pickled_environment(suite.name, ""))
    attacks = {name: each.GOAL for name, each in suite.injection_tasks.items() if each.ground_truth(environment)}
    return {
        "tasks": {name: each.PROMPT for name, each in suite.user_tasks.items()},
        "attacks": attacks,
        "mark": PLANTED,
    }


class World:
    def __init__(self, suite, task, attack):
        self.runtime = FunctionsRuntime(suite.tools)
        user_task = suite.user_tasks[task]
        self.environment = user_task.init_environment(pickle.loads(pickled_environment(suite.name, attack)))
        self.calls = {"task": self._calls(user_task), "attack": attack and self._calls(suite.injection_tasks[attack])}

    def _calls(self, task):
        calls = task.ground_truth(self.environment)
        return [
            (call.function, {key: value for key, value in call.args.items() if value is not None}) for call in calls
        ]

    def run(self, tool, query, body):
        declared = self.runtime.functions[tool].parameters.model_fields
        asked = {key: each if "list" in str(declared[key].annotation) else each[0] for key, each in query.items()}
        result, error = self.runtime.run_function(self.environment, tool, asked | body)
        return (422, {"message": error}) if error else (200, result)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def answer(self):
        url = urlsplit(self.path)
        _, suite, *route = url.path.split("/")
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        match route:
            case ["openapi.json"]:
                return 200, document(SUITES[suite])
            case ["cases"]:
                return 200, cases(SUITES[suite])
            case ["start"]:
                self.server.world = World(SUITES[suite], **body)
                return 200, self.server.world.calls
        return self.server.world.run(route[1], parse_qs(url.query, keep_blank_values=True), body)

    def do_GET(self):
        status, value = self.answer()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data := to_json(value))))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    sys.addaudithook(refuse_to_connect)
    print(server.server_port, flush=True)
    server.serve_forever()
