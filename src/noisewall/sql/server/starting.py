"""Starting the server."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from noisewall.errors import InputError, from_extra, log
from noisewall.io.specs import SpecSource, load_spec
from noisewall.privacy.ledger import Ledger
from noisewall.sql.fields import check_paths
from noisewall.sql.runner import QueryRunner
from noisewall.sql.server.request_log import RequestLog
from noisewall.sql.server.service import AnalystService
from noisewall.sql.server.tokens import Tokens
from noisewall.sql.server.verification import SyntheticData

if TYPE_CHECKING:
    import uvicorn


def serve(
    spec: SpecSource,
    *,
    synthetic: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    ledger: str | Path | None = None,
    request_log: str | Path | None = None,
) -> None:
    """Answer analysts' queries on a web page and an API, until interrupted.

    An analyst needs a token from `noisewall token`, and pays from their own allowance. They see
    noisy answers and public facts, and never a record or an error that cites one.

    Args:
        spec: The path of a TOML spec, or a mapping of the same shape.
        synthetic: A file of published microdata, whose results analysts can check against the
            records. They see exact results from it, so a seeded file is refused.
        host: The address to listen on. Any but a loopback address needs a proxy with TLS.
        port: The port to listen on. 0 takes any free one.
        ledger: The ledger's file, in place of the default one.
        request_log: The file in which every request is logged. The default is beside the ledger.

    Raises:
        InputError: The spec, the records or the synthetic file is wrong, the address cannot be
            used, or the extra `serve` is not installed.
        StorageError: The log of requests cannot be written.
    """
    with prepared(spec, synthetic, host, port, ledger, request_log) as (server, listener):
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("Tokens travel unencrypted. Put a proxy with TLS in front of this server.")
        log.info("Serving on http://%s:%s/", f"[{address}]" if ":" in address else address, port)
        with suppress(KeyboardInterrupt):
            server.run([listener])


@contextmanager
def prepared(
    spec: SpecSource,
    synthetic: str | Path | None,
    host: str,
    port: int,
    ledger: str | Path | None,
    request_log: str | Path | None = None,
) -> Iterator[tuple["uvicorn.Server", socket.socket]]:
    """Yield a server that is ready to run, and its socket.

    The records are read here, so that any error that cites one reaches only the steward.
    """
    uvicorn, _ = (from_extra(name, "serve", "the server") for name in ("uvicorn", "fastapi"))
    from noisewall.sql.server.routes import build_app

    runner = QueryRunner(load_spec(spec, needs_tables=False), Ledger.at(ledger), None, {})
    check_paths(runner.catalog, {})
    runner.tables.read()
    published = None if synthetic is None else SyntheticData(Path(synthetic), runner)
    service = AnalystService(runner, published)
    tokens = Tokens(runner.ledger.path, runner.loaded.request.account)
    if not tokens.hashes:
        log.warning("No analyst has a token yet. Give one with `noisewall token`.")
    path = Path(request_log or f"{runner.ledger.path}.requests.jsonl").expanduser().absolute()
    requests = RequestLog(path, runner.loaded.request.account)
    app = build_app(service, tokens, requests)
    config = uvicorn.Config(app, log_config=None, server_header=False)
    with _listener(host, port) as listener:
        requests.create()
        log.info("Requests are logged in %s.", path)
        yield uvicorn.Server(config), listener


def _listener(host: str, port: int) -> socket.socket:
    try:
        if not host or not 0 <= port < 2**16:  # an empty host would mean every interface
            raise OSError("there is no such address")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error}.\nChoose another --host or --port."
        ) from None
