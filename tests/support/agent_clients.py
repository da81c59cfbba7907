"""Real coding agents, and a scripted engine that has them run a tool and start a sub-agent."""

import json
import secrets
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.exchanges import USAGE, delta, sse
from tests.support.tools import program

TASK, SUBTASK = "Count the plums", "Count the pears"


class _Engine(BaseHTTPRequestHandler):
    """It is also the agents' HTTP proxy, and refuses all that they ask of it, so they reach no other host."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = {"/v1/responses": _answer_codex, "/v1/chat/completions": _answer_opencode}.get(self.path)
        if not answer:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"".join(sse(*answer(json.loads(body), self.headers))))

    def log_message(self, *_):
        pass


def _answer_codex(body, headers):
    def call(name, **arguments):
        grouped = (group for group in body["tools"] if any(t["name"] == name for t in group.get("tools", ())))
        item = {
            "type": "function_call",
            "call_id": f"call_{name}",
            "name": name,
            "arguments": json.dumps(arguments),
        }
        return item | {"namespace": next(grouped, {}).get("name")}

    results = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Seven."}]}
    if body.get("tools") and "x-openai-subagent" not in headers:
        if not results:
            item = call("exec_command", cmd="echo plums: 7")
        elif len(results) == 1:
            item = call("spawn_agent", message=SUBTASK)
        elif len(results) == 2:
            item = call("wait_agent", targets=[json.loads(results[1])["agent_id"]])
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{secrets.token_hex(4)}", "usage": usage}},
    ]


def _answer_opencode(body, headers):
    steps = [
        ("bash", {"command": "echo plums: 7", "description": "Count"}),
        ("task", {"prompt": SUBTASK, "description": "Count", "subagent_type": "general"}),
    ]
    done = sum(message["role"] == "tool" for message in body["messages"])
    if not body.get("tools") or "x-parent-session-id" in headers or done >= len(steps):
        return [delta(content="Seven."), delta("stop") | {"usage": USAGE}]
    name, arguments = steps[done]
    call = {"index": 0, "id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [delta(tool_calls=[call]), delta("tool_calls") | {"usage": USAGE}]


@contextmanager
def scripted_engine():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Engine) as engine:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{engine.server_port}"
        finally:
            engine.shutdown()


def _run(command, home, engine_url, env):
    (work := home / "work").mkdir(parents=True)
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), engine_url)
    env |= proxies | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "npm_config_registry": engine_url}
    env |= {"HOME": str(home), "PATH": f"{Path(program('node', 'agents')).parent}:/usr/bin:/bin"}
    done = subprocess.run(
        command, cwd=work, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    assert "Seven." in done.stdout


def run_codex(home, url, engine_url):
    settings = {
        "model": '"m"',
        "model_provider": '"local"',
        "model_providers.local": f'{{name="local",base_url="{url}/v1",env_key="DUMMY_KEY"}}',
        "check_for_update_on_startup": "false",
        "analytics.enabled": "false",
        "feedback.enabled": "false",
        "features.plugins": "false",
    }
    options = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
    command = [program("codex", "agents"), "exec", "--skip-git-repo-check"]
    _run([*command, *options, TASK], home, engine_url, {"DUMMY_KEY": "dummy"})


def run_opencode(home, url, engine_url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
        "models": {"m": {}},
    }
    config = {
        "provider": {"local": provider},
        "enabled_providers": ["local"],
        "model": "local/m",
        "share": "disabled",
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    env = {f"OPENCODE_DISABLE_{name}": "true" for name in switches}
    env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    _run([program("opencode", "agents"), "run", TASK], home, engine_url, env)
