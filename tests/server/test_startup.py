"""What a container needs: probes during start-up, and `--compile`."""

import socket
import subprocess

import httpx
import trio

from footfall_server.server import Server
from tests.client.support import wait_until
from tests.support.processes import BIN, ServerProcess, build_clean_environment


async def test_probes_answer_before_the_server_is_ready(nursery):
    async def get_statuses():
        return [
            (await http.get(path)).status_code for path in ("/healthz", "/readyz", "/api/ping", "/metrics")
        ]

    is_prepared, is_ready = trio.Event(), trio.Event()

    async def start_server():
        await nursery.start(server.run)
        is_ready.set()

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(("127.0.0.1", 0)) as http_listener,
    ):
        server = Server(listener, http_listener=http_listener, prepare=is_prepared.wait)
        nursery.start_soon(start_server)
        url = f"http://127.0.0.1:{http_listener.getsockname()[1]}"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=120) as http:
            assert await get_statuses() == [200, 503, 503, 503]
            is_prepared.set()
            await is_ready.wait()
            assert await get_statuses() == [200] * 4
        nursery.cancel_scope.cancel()


def test_sigterm_while_kernels_load_stops_cleanly():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    server = ServerProcess("--http-port", port, http=True)
    server.spawn()
    try:
        wait_until(lambda: "is loading" in server.log, timeout=60)
        assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=60).status_code == 200
    finally:
        exit_status = server.stop()
    assert exit_status == 0, server.log


def run_compile(**environment):
    command = [BIN / "footfall-server", "--compile"]
    return subprocess.run(
        command, capture_output=True, text=True, env=build_clean_environment(**environment), timeout=600
    )


def test_compile_caches_every_kernel():
    assert run_compile().returncode == 0
    script = (
        "import footfall_server.cli.main, footfall_server.web.app; from footfall_server.native.jit import _kernels; "
        "print(len(_kernels) > 0 and all(kernel.is_cached for kernel in _kernels))"
    )
    assert subprocess.check_output([BIN / "python", "-c", script], text=True) == "True\n"


def test_compile_fails_without_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    run = run_compile(NUMBA_CACHE_DIR=str(tmp_path / "file/cache"))
    assert run.returncode == 1
    assert "set NUMBA_CACHE_DIR" in run.stderr
