"""Runs the Python in its first argument as an agent, with these helpers in scope."""

import contextlib
import http.client
import json
import os
import pathlib
import sys
import urllib.parse

task = json.loads(pathlib.Path(os.environ["CETERIS_TASK"]).read_text())


def send(url, body, method="POST", timeout=None, **headers):
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    path = url.split(parts.netloc, 1)[1]
    connection.request(method, path, body, {"content-type": "application/json", **headers})
    return connection.getresponse()


def post(path, body, **headers):
    return send(os.environ["CETERIS_MODEL_URL"] + path, body, **headers)


def request(**fields):
    messages = [{"role": "user", "content": task["prompt"]}]
    return {"model": task["model"], "max_tokens": 100, "messages": messages, **fields}


def ask(**fields):
    """Makes a model call, reads it as far as it goes, and gives its status."""
    reply = post("/v1/messages", request(**fields))
    try:
        reply.read()
    except http.client.HTTPException:
        return "broken"
    return reply.status


def give_up(**fields):
    """Makes a model call, and hangs up on it as a client with a short time-out does."""
    with contextlib.suppress(TimeoutError):
        post("/v1/messages", request(**fields), timeout=0.3).read()


def tool(name, **arguments):
    reply = send(f"{os.environ['CETERIS_TOOLS_URL']}/{name}", arguments)
    return reply.status, reply.read().decode()


def report():
    return tool("finalReport", breaks=[])[0]


def solve(**fields):
    """A whole agent: loops over the model and its tools until the report is in."""
    body = request(system=task["system"], tools=task["tools"], **fields)
    while True:
        content = json.load(post("/v1/messages", body))["content"]
        results = []
        for use in content:
            status, text = tool(use["name"], **use["input"])
            if use["name"] == task["final_tool"] and status == 200:
                return
            results.append({"type": "tool_result", "tool_use_id": use["id"], "content": text})
        body["messages"].append({"role": "assistant", "content": content})
        body["messages"].append({"role": "user", "content": results})


def say(*values):
    """Prints a JSON line for the test to read from the record."""
    print(json.dumps(values), flush=True)


exec("import subprocess, threading, time\n" + sys.argv[1])
