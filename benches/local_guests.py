"""A stand-in for a cluster, where each pod is a real guest process on this machine.

It speaks TLS and WebSocket as a cluster does, so the orchestrator runs all of its own code.
Arguments: the guest program, and a folder with api.crt and api.key. It prints its port.
"""

import asyncio
import base64
import hashlib
import json
import os
import resource
import signal
import ssl
import sys
import tempfile
from asyncio import StreamReader, StreamWriter
from asyncio.subprocess import PIPE
from pathlib import Path
from typing import Any

WEBSOCKET_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
STDIN, STDOUT = b"\0", b"\1"
RUNNING = {"name": "sandbox", "containerID": "local", "state": {"running": {}}}
# A thousand guests that each sample their memory would leave a small machine no time for the rest.
# So a guest is paused from the end of its agent's request until the start of the reply.
REQUEST_END, REPLY_START = b'"}]}', b"HTTP/1.1 200"
ISOLATE = ["nice", "unshare", "--map-root-user", "--pid", "--fork", "--net", "--mount"]
# The guest writes at fixed paths, so it gets a root of its own with this machine's programs.
START = """PATH=$PATH:/usr/sbin
    cd "$1" && mount -t tmpfs none . && cd "$1" && mkdir usr proc && touch guest &&
    ln -s usr/bin usr/lib usr/lib64 . && mount -o bind,ro /usr usr && mount -o bind,ro "$2" guest &&
    mount -t proc proc proc && ip link set lo up && exec chroot . /guest 3600"""

pods: dict[str, Any] = {}
changes: asyncio.Queue[bytes] = asyncio.Queue()


def announce(change: str, pod: Any) -> Any:
    changes.put_nowait(json.dumps({"type": change, "object": pod}).encode() + b"\n")
    return pod


def answer(method: str, path: str, body: bytes) -> Any:
    name = path.split("?")[0].rsplit("/", 1)[1]
    if name == "version":
        fields = (
            "major minor gitVersion gitCommit gitTreeState buildDate goVersion compiler platform"
        )
        return dict.fromkeys(fields.split(), "stand-in")
    if name == "selfsubjectaccessreviews":
        return {**json.loads(body), "status": {"allowed": True}}
    if method == "POST":
        pod = json.loads(body)
        pod["spec"]["nodeName"], pod["status"] = "local", {"containerStatuses": [RUNNING]}
        return announce("ADDED", pods.setdefault(pod["metadata"]["name"], pod))
    if method == "DELETE":
        return announce("DELETED", pods.pop(name))
    return {
        "metadata": {"resourceVersion": "1"},
        "items": [*pods.values()] if name == "pods" else [],
    }


def frame(data: bytes) -> bytes:
    size = bytes([len(data)]) if len(data) < 126 else b"\x7e" + len(data).to_bytes(2)
    return b"\x82" + size + data


async def read_frame(reader: StreamReader) -> bytes:
    size = (await reader.readexactly(2))[1] & 0x7F
    if size >= 126:
        size = int.from_bytes(await reader.readexactly(2 if size == 126 else 8))
    mask = (await reader.readexactly(4) * (size // 4 + 1))[:size]
    return (int.from_bytes(await reader.readexactly(size)) ^ int.from_bytes(mask)).to_bytes(size)


async def execute(key: str, reader: StreamReader, writer: StreamWriter) -> None:
    accept = base64.b64encode(hashlib.sha1((key + WEBSOCKET_SUFFIX).encode()).digest())
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\nupgrade: websocket\r\n"
        b"sec-websocket-protocol: v5.channel.k8s.io\r\nsec-websocket-accept: %s\r\n\r\n" % accept
    )
    command = [*ISOLATE, "sh", "-c", START, "sh", root, sys.argv[1]]
    guest = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, process_group=0)
    assert guest.stdin and guest.stdout

    async def pass_output(output: StreamReader) -> None:
        # The first byte says that the pod is sealed.
        data = b"\0"
        while data:
            writer.write(frame(STDOUT + data))
            data = await output.read(32 << 10)
            if data.endswith(REQUEST_END):
                os.killpg(guest.pid, signal.SIGSTOP)
        writer.close()

    passing = asyncio.create_task(pass_output(guest.stdout))
    try:
        while True:
            if (data := await read_frame(reader)).startswith(STDIN):
                guest.stdin.write(data[1:])
                if REPLY_START in data:
                    os.killpg(guest.pid, signal.SIGCONT)
    finally:
        guest.stdin.close()
        os.killpg(guest.pid, signal.SIGKILL)
        await passing


async def serve(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, path, _ = first.split()
            headers = dict(line.split(": ", 1) for line in lines)
            if "/exec?" in path:
                return await execute(headers["sec-websocket-key"], reader, writer)
            if "watch=true" in path:
                writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")
                while True:
                    writer.write(await changes.get())
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            text = json.dumps(answer(method, path, body)).encode()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(text), text))
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


async def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(Path(sys.argv[2], "api.crt"), Path(sys.argv[2], "api.key"))
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    # It ends with whoever started it.
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(main())
