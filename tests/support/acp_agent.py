"""A small ACP agent for tests. It runs in the sandbox, so it uses only the standard library.

For each prompt it runs the shell script in its first argument as a tool call, with the session's prompts so far in
$PROMPTS. The script's last line of output becomes its message, and a failure becomes an error reply.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from pathlib import Path

SESSIONS = Path.home() / ".scripted"
printing, running, permitted, cancelled = threading.Lock(), [], threading.Event(), threading.Event()


def send(**message):
    with printing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, kind, /, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(session, words):
    for piece in (words[: len(words) // 2], words[len(words) // 2 :]):
        update(session, "agent_message_chunk", content={"type": "text", "text": piece})


def turn(number, session, prompt):
    with (SESSIONS / session).open("a") as history:
        history.writelines(f"{block.get('text') or block['mimeType']}\n" for block in prompt)
    call = {"toolCallId": str(number), "title": "Run the script", "kind": "execute"}
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_once")]
    permitted.clear()
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id=f"ask-{number}", method="session/request_permission", params=params)
    permitted.wait()
    env = os.environ | {"PROMPTS": str(SESSIONS / session)}
    script = subprocess.Popen(
        ["sh", "-c", sys.argv[1]], stdin=subprocess.DEVNULL, stdout=-1, env=env, process_group=0
    )
    running[:] = [script]
    update(session, "tool_call", **call, status="in_progress", rawInput={"command": "script"})
    output = script.communicate()[0].decode()
    if cancelled.is_set():
        cancelled.clear()
        return send(id=number, result={"stopReason": "cancelled"})
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    update(session, "tool_call_update", toolCallId=str(number), status="completed", content=content)
    if script.returncode:
        return send(id=number, error={"code": -32603, "message": "the script failed"})
    say(session, output.strip().rpartition("\n")[2])
    return send(id=number, result={"stopReason": "end_turn"})


def main():
    SESSIONS.mkdir(exist_ok=True)
    print("began", flush=True)
    for request in map(json.loads, sys.stdin):
        number, params = request.get("id"), request.get("params")
        match request.get("method"):
            case "initialize":
                can = {"loadSession": True, "promptCapabilities": {"image": True}}
                send(id=number, result={"protocolVersion": 1, "agentCapabilities": can})
            case "session/new":
                os.environ["MCP_SERVERS"] = json.dumps(params["mcpServers"])
                send(id=number, result={"sessionId": uuid.uuid4().hex})
            case "session/load" if (SESSIONS / params["sessionId"]).exists() and "FORGET" not in os.environ:
                say(params["sessionId"], "Replayed.")
                send(id=number, result={})
            case "session/load":
                send(id=number, error={"code": -32002, "message": "no such session"})
            case "session/prompt":
                arguments = (number, params["sessionId"], params["prompt"])
                threading.Thread(target=turn, args=arguments, daemon=True).start()
            case "session/cancel" if running and running[0].returncode is None:
                cancelled.set()
                os.killpg(running[0].pid, signal.SIGKILL)
            case None if request["result"]["outcome"].get("optionId") == "allow_once":
                permitted.set()


if __name__ == "__main__":
    main()
