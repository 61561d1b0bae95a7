"""A loopback provider that fails at random, and keeps its own bill."""

import collections
import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MODEL = "claude-sonnet-4-6"
FAULTS = {"none": 960, "overloaded": 20, "rate limit": 3, "drop": 12, "stall": 5}


class Provider(ThreadingHTTPServer):
    def __init__(self, seed: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.random = random.Random(seed)
        self.lock = threading.Lock()
        self.faults: collections.Counter[str] = collections.Counter()
        # Millionths of a dollar, by the tag that each attempt sends as its system prompt.
        self.bill: collections.Counter[str] = collections.Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take_order(self, tag: str | None) -> tuple[str, int, int]:
        """Gives the fault and the tokens. A reply is billed in full, even if it never arrives."""
        with self.lock:
            tokens_in, tokens_out = self.random.randint(1, 1000), self.random.randint(1, 100)
            if tag is None:
                return "none", tokens_in, tokens_out
            [fault] = self.random.choices(list(FAULTS), list(FAULTS.values()))
            self.faults[fault] += 1
            is_refused = fault in ("overloaded", "rate limit")
            self.bill[tag] += 0 if is_refused else 3 * tokens_in + 15 * tokens_out
            return fault, tokens_in, tokens_out

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A killed orchestrator hangs up."""


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        fault, tokens_in, tokens_out = self.server.take_order(request.get("system"))
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
        reply = {"model": MODEL, "content": [{"type": "text", "text": "ok"}], "usage": usage}
        status = {"overloaded": 529, "rate limit": 429}.get(fault, 200)
        body = json.dumps(reply if status == 200 else {"error": {"message": fault}}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        if fault == "rate limit":
            self.send_header("retry-after", "1")
        self.end_headers()
        time.sleep(3 if fault == "stall" else 0)
        self.wfile.write(body[:20] if fault == "drop" else body)
