"""Plain HTTP for the tests, with none of the product's client in it."""

import http.client
import json
import os
import shutil
import socket
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgpack
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shield_server.service.process import server_process
from tests.service import scripted

ROOT = Path(__file__).parents[2]
JSON, MSGPACK = "application/json", "application/msgpack"
QUERY = {"latent": None, "observation": [0.0, 0.0, 0.05, 0.0], "action": 1}
PATIENCE = 90


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Any

    @property
    def error(self):
        return self.status, self.body["error"]["code"]

    @property
    def message(self):
        return self.body["error"]["message"]


def connection(url):
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)


def read(response):
    decode = {JSON: json.loads, MSGPACK: msgpack.unpackb}.get(response.headers["content-type"], bytes.decode)
    return Reply(response.status, decode(response.read()), response.headers)


def call(url, method, path, body=None, headers=None):
    with closing(connection(url)) as link:
        link.request(method, path, body, headers or {})
        return read(link.getresponse())


def get(url, path, **headers):
    return call(url, "GET", path, headers=headers)


def encode(message, media=JSON):
    return json.dumps(message).encode() if media == JSON else msgpack.packb(message)


def post(url, message, path="/v1/check", media=JSON, **headers):
    """A dict is encoded; anything else is sent as it is."""
    body = encode(message, media) if isinstance(message, dict) else message
    return call(url, "POST", path, body, {"Content-Type": media, **headers})


def post_batch(url, requests, **options):
    return post(url, {"requests": requests}, "/v1/check/batch", **options)


def request_bytes(message):
    body = encode(message)
    head = (
        f"POST /v1/check HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def send_raw(url, data=b""):
    address = urlsplit(url)
    link = socket.create_connection((address.hostname, address.port), timeout=PATIENCE)
    link.sendall(data)
    return link


def read_raw(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return read(response)


def metric(url, name, **labels):
    """The sum of the samples with this name and these labels."""
    families = text_string_to_metric_families(get(url, "/metrics").body)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)


def events(server, name):
    lines = [json.loads(line) for line in server.log.read_text().split("\n")[:-1]]
    return [line for line in lines if line["event"] == name]


def fault(position):
    return QUERY | {"observation": [position, 0, 0, 0]}


def write_script(folder, model="first", seconds=0):
    folder.mkdir(exist_ok=True)
    (folder / "script.json").write_text(json.dumps({"model": model, "seconds": seconds}))
    return folder


@contextmanager
def scripted_server(*options, bundle=None, seconds=0, env=None):
    with tempfile.TemporaryDirectory() as folder:
        bundle = bundle or write_script(Path(folder), seconds=seconds)
        command = [sys.executable, scripted.__file__, bundle, "--port", 0, *options]
        with server_process([str(part) for part in command], os.environ | (env or {})) as server:
            yield server


def missing(what):
    """A developer may lack a tool. CI may not, or the test would pass without running."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


def tool(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(name)
