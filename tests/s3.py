"""SeaweedFS's S3 server on loopback, behind a proxy that can be told to spoil range requests."""

import http.client
import itertools
import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import unused_port

KEYS = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "also-made-up"}


def server_command(port, folder):
    keys = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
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
