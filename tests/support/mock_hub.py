"""Serves a folder on loopback as the hub would serve a model."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" * 6 + "c0ff"


def describe(path):
    data = path.read_bytes()
    entry = {"type": "file", "path": path.name, "size": len(data)}
    if path.suffix == ".safetensors":
        return entry | {"lfs": {"size": len(data), "oid": hashlib.sha256(data).hexdigest()}}
    return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        folder = self.server.folder
        self.server.authorisations.append(self.headers["Authorization"])
        if "/revision/" in self.path:
            body = json.dumps({"sha": COMMIT}).encode()
        elif "/tree/" in self.path:
            body = json.dumps([describe(path) for path in sorted(folder.iterdir())]).encode()
        else:
            body = (folder / self.path.rpartition("/")[2]).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        self.wfile.write(body[start:])

    def log_message(self, *arguments):
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.authorisations = []

    def environment(self, home):
        """All that a program needs to use this hub, and nothing of the user's own."""
        return {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(home)}

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


@contextmanager
def mock_hub(folder):
    with MockHub(folder) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.shutdown()
