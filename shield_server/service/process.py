"""Run the server in a process of its own, for demos, benchmarks and tests."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shield_client.errors import ShieldUnavailable

_START_SECONDS = 180
_STOP_SECONDS = 30


@dataclass(frozen=True)
class ServerProcess:
    url: str
    process: subprocess.Popen[bytes]
    log: Path


def serve_command(bundle: str | os.PathLike[str], *extra_args: object) -> list[str]:
    """`dreamshield serve` on a free loopback port, under this interpreter."""
    command = (sys.executable, "-m", "shield_agents", "serve", os.fspath(bundle), "--port", 0, *extra_args)
    return [str(part) for part in command]


@contextmanager
def running_server(bundle: str | os.PathLike[str], *extra_args: object) -> Iterator[str]:
    """Serve `bundle` for the length of the block. Yields the URL once the server is ready."""
    with server_process(serve_command(bundle, *extra_args)) as server:
        yield server.url


@contextmanager
def server_process(command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[ServerProcess]:
    """Like `running_server`, for callers that need the process or its log."""
    with tempfile.TemporaryDirectory(prefix="dreamshield-") as folder:
        log = Path(folder, "server.log")
        with log.open("wb") as stream:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stream, stderr=stream, env=env)
        try:
            yield ServerProcess(_await_ready(process, log), process, log)
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if process.stdin:
                process.stdin.close()


def _await_ready(process: subprocess.Popen[bytes], log: Path) -> str:
    """The `ready` event means that `/readyz` passes. Unlike a probe, it names the port and needs no TLS."""
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        exited = process.poll() is not None
        lines = log.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        if exited:
            cause = lines[-1] if lines else f"exit status {process.returncode}"
            raise ShieldUnavailable(f"the server did not start: {cause}")
        for line in lines:
            if '"event": "ready"' in line:
                return json.loads(line)["url"]
        time.sleep(0.02)
    raise ShieldUnavailable(f"the server was not ready within {_START_SECONDS} s")
