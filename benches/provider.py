"""A loopback provider that answers at once, so that only the way to it takes time."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from client import MODEL

USAGE = {"input_tokens": 5, "output_tokens": 20}
WORDS = [f"word {number}" for number in range(20)]
WHOLE = {"model": MODEL, "content": [{"type": "text", "text": " ".join(WORDS)}], "usage": USAGE}
EVENTS = [
    {"type": "message_start", "message": {"model": MODEL, "usage": USAGE}},
    *({"type": "content_block_delta", "delta": {"text": word}} for word in WORDS),
    {"type": "message_delta", "usage": USAGE},
    {"type": "message_stop"},
]
CHUNKS = [f"data: {json.dumps(event)}\n\n".encode() for event in EVENTS]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        streams = b'"stream": true' in self.rfile.read(int(self.headers["content-length"]))[:100]
        self.send_response(200)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in [*(CHUNKS if streams else [json.dumps(WHOLE).encode()]), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
