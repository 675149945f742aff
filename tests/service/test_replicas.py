"""Two replicas behind a real nginx, with the configuration that the compose file mounts."""

import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from shield_client.wire import MAX_BODY_BYTES
from shield_server.service.process import serve_command, server_process
from tests.service.helpers import QUERY, ROOT, encode, eventually, metric, post, scripted_server, tool
from tests.service.traffic import traffic

TEMPORARY = "".join(
    f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)


@contextmanager
def nginx(folder, first, second):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    site = (ROOT / "docker/nginx.conf").read_text()
    for name, address in [
        ("shield-a:8000", urlsplit(first).netloc),
        ("shield-b:8000", urlsplit(second).netloc),
        ("listen 8000", f"listen 127.0.0.1:{port}"),
    ]:
        assert site.count(name) == 1
        site = site.replace(name, address)
    main = (
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {TEMPORARY} {site} }}"
    )
    (folder / "nginx.conf").write_text(main)
    with subprocess.Popen([tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(lambda: (folder / "pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def decisions(server):
    return metric(server.url, "dreamshield_decisions_total")


def test_killing_one_replica_during_16_episodes_fails_no_step(permissive, permissive_bundle, tmp_path):
    with (
        server_process(serve_command(permissive_bundle)) as doomed,
        nginx(tmp_path, doomed.url, permissive.url) as url,
    ):
        with traffic(url, 16) as running:
            running.go_on(10)
            assert decisions(doomed) > 16
            doomed.process.kill()
            doomed.process.wait()
            before = decisions(permissive)
            running.go_on(30)
        assert {reason for reasons in running.reasons for reason in reasons} == {"approved"}
        assert decisions(permissive) - before >= 16 * 28


def test_nginx_keeps_the_body_limit_and_the_error_format(tmp_path):
    with scripted_server() as server, nginx(tmp_path, server.url, server.url) as url:
        assert post(url, encode(QUERY).ljust(MAX_BODY_BYTES)).status == 200
        assert post(url, encode(QUERY).ljust(MAX_BODY_BYTES + 1)).error == (413, "too_large")
        server.process.kill()
        server.process.wait()
        assert post(url, QUERY).error == (503, "unavailable")
