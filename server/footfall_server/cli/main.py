"""`footfall-server`: turns the options into a running server."""

import ipaddress
import logging
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from importlib import import_module
from typing import Any

import click
import trio
from click.core import ParameterSource

from footfall_protocol import __version__
from footfall_server.auth import Authenticator
from footfall_server.cli.credentials import Certificate, TokenSources, reload_credentials
from footfall_server.cli.kernel_loading import compile_kernels, load_compiled_kernels, start_compiler
from footfall_server.cli.options import DECLARED_COUNTERS_KEY, OPTIONS
from footfall_server.errors import ConfigError
from footfall_server.limits import Limits
from footfall_server.server import OpenBackend, Server, open_in_memory, open_on_disk
from footfall_server.storage.backup import back_up
from footfall_server.storage.sqlite_store import StoreError
lazy from footfall_server.cluster.node import open_in_cluster
lazy from footfall_server.cluster.recovery import recover_partitions
lazy from footfall_server.cluster.settings import parse_partitions, read_settings

log = logging.getLogger(__name__)

_RESERVED_FILE_COUNT = 200  # descriptors kept for the database, HTTP and the interpreter
_FILE_COUNT_MAX = 1 << 20
_RELOAD_SECONDS_MAX = 10


@click.command(
    params=list(OPTIONS), context_settings={"auto_envvar_prefix": "FOOTFALL", "max_content_width": 110}
)
@click.version_option(__version__, allow_from_autoenv=False)
@click.pass_context
def main(context: click.Context, /, **options: Any) -> None:
    """Count active users and recent events over sliding windows.

    Each option can also be a variable, such as FOOTFALL_HTTP_PORT, or a key of the config file.
    """
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("footfall_server").setLevel(options["log_level"].upper())
    try:
        if options["compile"]:
            with suppress(ModuleNotFoundError):
                import_module("footfall_server.cluster.node")  # for its kernels, if the extra is installed
            click.echo(f"the compiled code is in {compile_kernels()}")
        elif options["backup"]:
            back_up(options["data"], options["backup"])
            click.echo(f"copied {options['data']} to {options['backup']}")
        elif options["recover"] is not None or options["accept_loss"]:
            _recover_partitions(options)
        else:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the server can handle it
            _run_server(context, options)
    except* (ConfigError, StoreError) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise click.ClickException(str(error)) from None


def _run_server(context: click.Context, options: dict[str, Any]) -> None:
    token_sources = TokenSources(options["token_file"], options["read_token_file"], options["config"])
    authenticator = Authenticator.from_tokens(token_sources.read_tokens())
    if options["tls_key"] and not options["tls_cert"]:
        raise ConfigError("--tls-key needs --tls-cert")
    certificate = Certificate(options["tls_cert"], options["tls_key"]) if options["tls_cert"] else None
    listen = partial(_listen, options["host"], may_be_public=options["insecure"] or not authenticator.is_open)
    server = Server(
        listener=listen(options["port"], "--port"),
        open_backend=_choose_backend(context, options),
        http_listener=None if options["no_http"] else listen(options["http_port"], "--http-port"),
        limits=_read_limits(options),
        authenticator=authenticator,
        tls=certificate.context if certificate else None,
        counters=context.meta.get(DECLARED_COUNTERS_KEY, {}),
    )
    log.info("footfall %s is loading its compiled code; the very first start takes a minute", __version__)
    compiler_process_id = start_compiler(filter(None, (server.listener, server.http_listener)))
    server.prepare = partial(load_compiled_kernels, compiler_process_id)
    trio.run(_serve_until_signal, server, partial(reload_credentials, server, token_sources, certificate))


async def _serve_until_signal(server: Server, reload: Callable[[], Awaitable[None]]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            startup_scope = trio.CancelScope()
            nursery.start_soon(_start_server, server, nursery, startup_scope)
            while (number := await anext(signals)) == signal.SIGHUP:
                with trio.move_on_after(_RELOAD_SECONDS_MAX) as reload_scope:
                    await reload()
                if reload_scope.cancelled_caught:
                    log.error("SIGHUP: timed out reading the token and certificate files")
            log.info("stopping on %s", signal.Signals(number).name)
            startup_scope.cancel()
            server.stopping.set()


async def _start_server(server: Server, nursery: trio.Nursery, startup_scope: trio.CancelScope) -> None:
    with startup_scope:
        await nursery.start(server.run)
        click.echo(f"listening on {_format_address(server.listener)}")
        if server.http_listener:
            scheme = "https" if server.tls else "http"
            click.echo(f"dashboard on {scheme}://{_format_address(server.http_listener)}")


def _choose_backend(context: click.Context, options: dict[str, Any]) -> OpenBackend:
    # A lower source overrides a higher one: flag, variable, config file, default.
    data_source, memory_source, nats_source = (
        context.get_parameter_source(name) or ParameterSource.DEFAULT for name in ("data", "memory", "nats")
    )
    if options["nats"] is not None:
        if data_source <= nats_source or (options["memory"] and memory_source <= nats_source):
            raise ConfigError("a cluster keeps its data in NATS; give --nats without --data and --memory")
        return _create_cluster_backend(options, has_counters=bool(context.meta.get(DECLARED_COUNTERS_KEY)))
    if any(options[name] is not None for name in ("cluster", "partitions", "hold")):
        raise ConfigError("--cluster, --partitions and --hold need --nats")
    if options["memory"] and memory_source == data_source:
        raise ConfigError("--data and --memory exclude each other; give one of them")
    if options["memory"] and memory_source < data_source:
        return open_in_memory
    return partial(open_on_disk, options["data"], snapshot_bytes=options["snapshot_bytes"])


@contextmanager
def _require_cluster_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(f"a cluster needs the module {error.name}; install footfall[cluster]") from error


def _create_cluster_backend(options: dict[str, Any], *, has_counters: bool) -> OpenBackend:
    with _require_cluster_extra():
        return partial(open_in_cluster, read_settings(options, waits_for_all=has_counters))


def _recover_partitions(options: dict[str, Any]) -> None:
    if options["recover"] is None or options["nats"] is None:
        raise ConfigError("recovery needs --recover, and the cluster's --nats, --cluster and --partitions")
    with _require_cluster_extra():
        settings = read_settings(options, waits_for_all=False)
        partitions = parse_partitions("--recover", options["recover"], settings.partition_count)
        trio.run(recover_partitions, settings, partitions, options["accept_loss"], click.echo)


def _read_limits(options: dict[str, Any]) -> Limits:
    """Also raises the open-file limit, and lowers `connections_max` to what that allows."""
    limits = Limits(**{limit.name: options[limit.name] for limit in fields(Limits) if options[limit.name]})
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    file_count = min(
        limits.connections_max + _RESERVED_FILE_COUNT,
        _FILE_COUNT_MAX if hard == resource.RLIM_INFINITY else hard,
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, file_count), hard))
    return replace(limits, connections_max=max(1, file_count - _RESERVED_FILE_COUNT))


def _listen(host: str, port: int, flag: str, *, may_be_public: bool) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise ConfigError(
                f"{host} can be reached from other machines; give --token-file or FOOTFALL_TOKEN, or --insecure"
            )
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {host}:{port}: {error.strerror}; change --host or {flag}"
        ) from error


def _format_address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
