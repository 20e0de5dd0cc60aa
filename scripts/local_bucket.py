"""A MinIO server on loopback, and a proxy in front of it that misbehaves on request."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse
from collections.abc import Callable
from email.message import Message
from pathlib import Path
from typing import Any, Literal, NamedTuple

import boto3
import botocore.config

KEY_ID = "cairn-test-user"
SECRET = "cairn-test-secret-7f3a9c"
BUCKET = "runs"

Fault = Literal["down", "throttle", "deny", "cut", "lose answer"]
# It takes a request's method and path, and may block to hold the request up.
Rule = Callable[[str, str], Fault | None]


class Answer(NamedTuple):
    """An error that the proxy gives in the store's place."""

    status: int
    code: str
    headers: dict[str, str] | None = None


# It stands for the ways of another store, and also takes the request's headers.
Store = Callable[[str, str, Message], Answer | None]
ANSWERS: dict[Fault | None, Answer] = {
    "throttle": Answer(503, "SlowDown"),
    "deny": Answer(403, "AccessDenied"),
}


def environment_for(port: int) -> dict[str, str]:
    """With these variables, AWS's libraries contact that port of loopback and nothing else."""
    cleared = {name: "" for name in os.environ if name.startswith("AWS_")}
    return cleared | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


class Minio:
    """A server with one empty bucket, which keeps its objects in `folder`."""

    def __init__(self, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port: int = spare.getsockname()[1]
        settings = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}
        self.process = subprocess.Popen(
            ["minio", "server", f"--address=127.0.0.1:{self.port}", folder / "objects"],
            env=settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = self.client_of("s3")
        deadline = time.monotonic() + 60
        while not self.is_ready() and time.monotonic() < deadline:
            time.sleep(0.05)
        self.client.create_bucket(Bucket=BUCKET)

    def client_of(self, service: str) -> Any:
        return boto3.session.Session(KEY_ID, SECRET, region_name="us-east-1").client(
            service,
            endpoint_url=f"http://127.0.0.1:{self.port}",
            config=botocore.config.Config(proxies={}, defaults_mode="legacy"),
        )

    def keys_limited_to(self, policy: str) -> dict[str, str]:
        """Returns the variables of a user who may do only what the policy allows."""
        role = {"RoleArn": "arn:minio:iam:::role/any", "RoleSessionName": "test"}
        keys = self.client_of("sts").assume_role(Policy=policy, **role)["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def is_ready(self) -> bool:
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection,
        ):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False

    def keys(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def read(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read())

    def write(self, key: str, data: bytes) -> None:
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def download(self, name: str, folder: Path) -> None:
        """Makes `folder` a copy of the run folder `name`."""
        shutil.rmtree(folder, ignore_errors=True)
        for key in self.keys(f"{name}/"):
            path = folder / key.removeprefix(f"{name}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.read(key))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "FaultyProxy"

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault = self.server.rule(self.command, self.path)
        if error := ANSWERS.get(fault) or self.server.store(self.command, self.path, self.headers):
            text = f"<Error><Code>{error.code}</Code><Sent>{SECRET}</Sent></Error>".encode()
            more = list((error.headers or {}).items())
            self.answer(error.status, [("Content-Length", str(len(text))), *more], text)
            return
        self.close_connection = fault is not None
        if fault == "down":
            return
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.to)) as store:
            sent = body[: len(body) // 2] if fault == "cut" else body
            store.request(self.command, self.path, sent or None, dict(self.headers))
            if fault != "cut":
                response = store.getresponse()
                data = response.read()
                self.server.relayed_bytes += len(body) + len(data)
                headers = [h for h in response.getheaders() if h[0] != "Transfer-Encoding"]
                if response.chunked:
                    headers.append(("Content-Length", str(len(data))))
                if fault is None:
                    self.answer(response.status, headers, data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class FaultyProxy(http.server.ThreadingHTTPServer):
    """Passes requests to the port `to`, except as `rule` and `store` say."""

    request_queue_size = 128

    def __init__(self, to: int, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.to = to
        self.rule: Rule = lambda method, path: None
        self.store: Store = lambda method, path, headers: None
        self.relayed_bytes = 0
        self.environment = environment_for(self.server_port)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @staticmethod
    def key_in(path: str) -> str:
        return urllib.parse.unquote(urllib.parse.urlsplit(path).path).removeprefix(f"/{BUCKET}/")

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is killed leaves broken connections, which are no news."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()
