"""Times model calls. The same code runs on the host, and in a sandbox through the gateway."""

import http.client
import json
import os
import socket
import statistics
import time
from urllib.parse import urlsplit

CALLS = 300
WARM_UP = 20
MODEL = "claude-sonnet-4-6"


def median_ms(url: str, history_bytes: int, stream: bool) -> float:
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.connect()
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    history = [
        {"role": "user", "content": f"{n} {'word ' * 200}"} for n in range(history_bytes // 1000)
    ]
    times = []
    for call in range(WARM_UP + CALLS):
        messages = [*history, {"role": "user", "content": f"call {call}"}]
        body = json.dumps({"model": MODEL, "stream": stream, "messages": messages}).encode()
        # Agents pause between calls, so every hop starts from idle.
        time.sleep(0.005)
        start = time.perf_counter()
        connection.request("POST", "/v1/messages", body)
        reply = connection.getresponse().read()
        times.append(time.perf_counter() - start)
        assert b"word 19" in reply, reply
    return statistics.median(times[WARM_UP:]) * 1000


def converse(turns: int) -> None:
    """Adds 1 KB to the conversation at each turn, and sends all of it again."""
    connection = http.client.HTTPConnection(urlsplit(os.environ["CETERIS_MODEL_URL"]).netloc)
    messages = []
    for _ in range(turns):
        messages.append({"role": "user", "content": os.urandom(500).hex()})
        connection.request(
            "POST", "/v1/messages", json.dumps({"model": MODEL, "messages": messages})
        )
        connection.getresponse().read()


def measure(url: str) -> dict[str, float]:
    return {
        "small call": median_ms(url, 0, stream=False),
        "20-chunk stream": median_ms(url, 0, stream=True),
        "400 KB request": median_ms(url, 400_000, stream=False),
    }


if __name__ == "__main__":
    print(json.dumps(measure(os.environ["CETERIS_MODEL_URL"])))
