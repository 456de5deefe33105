"""Loopback servers: SeaweedFS's S3 behind a proxy that can spoil range requests, and a web one."""

import http.client
import itertools
import json
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from helpers import unused_port

KEYS = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "also-made-up"}
KEYS_WITHOUT_LISTING = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "made-up-too"}


def server_command(port, folder):
    def user(keys, *actions):
        name, secret = keys.values()
        credentials = [{"accessKey": name, "secretKey": secret}]
        return {"name": name, "credentials": credentials, "actions": actions}

    users = [user(KEYS, "Admin", "Read", "Write", "List"), user(KEYS_WITHOUT_LISTING, "Read")]
    (folder / "s3.json").write_text(json.dumps({"identities": users}))
    names = ("master.port", "volume.port", "filer.port")
    ports = [f"-{name}{kind}={unused_port()}" for name in names for kind in ("", ".grpc")]
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=100", "-volume.max=50"),
        *("-s3", f"-s3.port={port}", f"-s3.port.grpc={unused_port()}", "-s3.port.iceberg=0"),
        f"-s3.config={folder / 's3.json'}",
    ]


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        upstream.request(self.command, self.path, body, headers)
        response = upstream.getresponse()
        data = response.read()
        upstream.close()
        is_range = "Range" in self.headers
        fault = next(self.server.faults) if is_range else None
        self.server.log.append((self.command, self.path, is_range, len(data)))
        self.close_connection = fault in ("drop", "cut")
        if fault == "drop":
            return
        data = data[: len(data) // 2] if fault == "short" else data
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        size = response.getheader("Content-Length", 0) if self.command == "HEAD" else len(data)
        self.send_header("Content-Length", size)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def serving(folder):
    port, quiet = unused_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(server_command(port, folder), cwd=folder, **quiet) as server,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        proxy.upstream, proxy.faults, proxy.log = port, itertools.repeat(None), []
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            wait_for(port, server)
            yield proxy
        finally:
            proxy.shutdown()
            server.kill()


class Web(SimpleHTTPRequestHandler):
    """The current folder. The server's `refused` has a status for some endings of paths."""

    def send_head(self):
        for ending, status in self.server.refused.items():
            if self.path.endswith(ending):
                return self.send_error(status)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and self.server.has_ranges):
            return super().send_head()
        data = Path(self.translate_path(self.path)).read_bytes()
        data = data[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving_web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Web) as server:
        server.refused, server.has_ranges = {}, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def wait_for(port, process):
    for _ in range(600):
        assert process.poll() is None, f"{process.args} has ended"
        try:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.connect()
            return connection.close()
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(process.args)
