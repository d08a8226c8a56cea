"""The HTTP side: who is asking, how much they may send, and which errors they may see."""

import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from traceback import format_exc

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from noisewall.errors import BudgetError, log
from noisewall.io.pages import render
from noisewall.sql.server.service import AnalystService, Record
from noisewall.sql.server.tokens import Tokens
from noisewall.sql.terms import QueryError

_LARGEST_BODY = 100_000  # bytes
_QUERIES_AT_ONCE = 4
_TICK = 0.25  # seconds: a reply waits for a whole number of them, which hides small differences
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def build_app(service: AnalystService, tokens: Tokens) -> FastAPI:
    """Return the application: the page, which is open to all, and the API, which needs a token."""
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    turns = anyio.CapacityLimiter(_QUERIES_AT_ONCE)

    def guarded(work: Callable[[str, bytes], Record]) -> Callable[[Request], Awaitable[Response]]:
        async def route(request: Request) -> Response:
            try:
                scheme, _, token = request.headers.get("Authorization", "").partition(" ")
                if scheme.lower() != "bearer" or not (analyst := tokens.holder(token.strip())):
                    return _error(401, "the token is missing or wrong.\nAsk the steward for one.")
                if (body := await _body(request)) is None:
                    return _error(413, f"the body is over {_LARGEST_BODY:,} bytes.\nShorten it.")
                started = time.monotonic()
                record = await anyio.to_thread.run_sync(work, analyst, body, limiter=turns)
                response = JSONResponse(record, headers=_HEADERS)
                if request.method == "POST":
                    await anyio.sleep((started - time.monotonic()) % _TICK)
                return response
            except QueryError as error:
                return _error(400, str(error))
            except BudgetError as error:
                return _error(403, str(error))
            except Exception:  # its message could name a file or a record
                log.error("A request failed.\n%s", format_exc())
                return _error(500, "the server could not answer.\nThe steward's log says why.")

        return route

    page = render("noisewall.sql.server", "ask.html")
    script = files("noisewall.sql.server").joinpath("templates", "ask.js").read_text("utf-8")
    app.get("/")(lambda: Response(page, 200, _HEADERS, "text/html"))
    app.get("/ask.js")(lambda: Response(script, 200, _HEADERS, "text/javascript"))
    app.get("/api/account")(guarded(service.account))
    app.post("/api/query")(guarded(service.query))
    app.post("/api/check")(guarded(service.check))
    return app


async def _body(request: Request) -> bytes | None:
    """Return a request's body, or None as soon as it proves too large."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_BODY:
            return None
    return body


def _error(status: int, message: str) -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error": message}, status, _HEADERS | challenge)
