"""The HTTP side: who is asking, how much they may send, what is logged, and what they may see."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.resources import files
from traceback import format_exc

import anyio
from anyio.to_thread import run_sync
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from noisewall.errors import BudgetError, StorageError, log
from noisewall.io.pages import render
from noisewall.sql.server.answering import as_reply
from noisewall.sql.server.downloads import MEDIA_TYPES, as_file
from noisewall.sql.server.history import cost_of
from noisewall.sql.server.openapi import LARGEST_BODY, OPERATIONS, Operation, description
from noisewall.sql.server.request_log import LoggedRequest, RequestLog
from noisewall.sql.server.schemas import CheckRequest, QueryRequest, Record
from noisewall.sql.server.service import AnalystService, NoSuchAnswerError
from noisewall.sql.server.tokens import Tokens
from noisewall.sql.terms import QueryError

Route = Callable[[Request], Awaitable[Response]]

_QUERIES_AT_ONCE = 4
_READS_AT_ONCE = 4  # These have their own turns, so that slow queries do not hold them up.
_LONGEST_LOGGED_PATH = 200
_TICK = 0.25  # seconds: a reply waits for a whole number of them, which hides small differences
_UNLOGGED = "the server cannot log requests, so it serves none.\nTell the steward."
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def build_app(service: AnalystService, tokens: Tokens, requests: RequestLog) -> FastAPI:
    """Return the application: the page, which is open to all, and the API, which needs a token."""
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    routes = _Routes(service, tokens, requests)
    app.middleware("http")(routes.logged)
    for operation in OPERATIONS:
        app.add_api_route(operation.path, routes.route(operation), methods=[operation.method])
    return app


class _Routes:
    """Each operation is served by the method of its name."""

    def __init__(self, service: AnalystService, tokens: Tokens, requests: RequestLog) -> None:
        self._service, self._tokens, self._requests = service, tokens, requests
        self._queries = anyio.CapacityLimiter(_QUERIES_AT_ONCE)
        self._reads = anyio.CapacityLimiter(_READS_AT_ONCE)
        self._buying: dict[tuple[str, str], anyio.Event] = {}
        self._page = render("noisewall.sql.server", "ask.html")
        self._script = files("noisewall.sql.server").joinpath("templates", "ask.js").read_bytes()
        self._description = description()

    async def logged(self, request: Request, respond: Route) -> Response:
        """Serve nothing that is not in the log. A query is there already when it is answered."""
        client = request.client.host[:_LONGEST_LOGGED_PATH] if request.client else None
        method, path = (request.scope[key][:_LONGEST_LOGGED_PATH] for key in ("method", "path"))
        request.state.entry = entry = LoggedRequest(client, method, path)
        request.state.is_logged = False
        response = await respond(request)
        entry.status = response.status_code
        if await self._log(entry) or request.state.is_logged:
            return response
        return _error(request, 503, _UNLOGGED)

    def route(self, operation: Operation) -> Route:
        work = getattr(self, operation.name)
        if not operation.needs_token:
            return work

        async def guarded(request: Request) -> Response:
            try:
                scheme, _, token = request.headers.get("Authorization", "").partition(" ")
                analyst = self._tokens.holder(token.strip()) if scheme.lower() == "bearer" else None
                if not analyst:
                    return _error(
                        request, 401, "the token is missing or wrong.\nAsk the steward for one."
                    )
                request.state.entry.analyst = analyst
                if (body := await _body(request)) is None:
                    message = f"the body is over {LARGEST_BODY:,} bytes.\nShorten it."
                    return _error(request, 413, message)
                if operation.takes:
                    return await work(request, analyst, operation.takes.read(body))
                return await run_sync(work, request, analyst, limiter=self._reads)
            except QueryError as error:
                status = 404 if isinstance(error, NoSuchAnswerError) else 400
                return _error(request, status, str(error))
            except BudgetError as error:
                return _error(request, 403, str(error))
            except Exception:  # its message could name a file or a record
                log.error("Request %s failed.\n%s", request.state.entry.request, format_exc())
                return _error(
                    request, 500, "the server could not answer.\nThe steward's log says why."
                )

        return guarded

    async def page(self, _: Request) -> Response:
        return Response(self._page, 200, _HEADERS, "text/html")

    async def script(self, _: Request) -> Response:
        return Response(self._script, 200, _HEADERS, "text/javascript")

    async def openapi(self, _: Request) -> Response:
        return JSONResponse(self._description, headers=_HEADERS)

    def account(self, _: Request, analyst: str) -> Response:
        return JSONResponse(self._service.account(analyst), headers=_HEADERS)

    def history(self, _: Request, analyst: str) -> Response:
        return JSONResponse(self._service.history(analyst), headers=_HEADERS)

    def answer(self, request: Request, analyst: str) -> Response:
        answer, number = self._service.kept(analyst, request.path_params["id"])
        request.state.entry.answer = number
        return JSONResponse(as_reply(answer, number), headers=_HEADERS)

    def download(self, request: Request, analyst: str) -> Response:
        answer, number = self._service.kept(analyst, request.path_params["id"])
        content = as_file(answer, kind := request.query_params.get("format", "csv"))
        request.state.entry.answer, request.state.entry.asked = number, {"format": kind}
        name = {"Content-Disposition": f'attachment; filename="answer-{number}.{kind}"'}
        return Response(content, 200, _HEADERS | name, MEDIA_TYPES[kind])

    async def query(self, request: Request, analyst: str, asked: QueryRequest) -> Response:
        return await self._paying(self._service.query, request, analyst, asked)

    async def check(self, request: Request, analyst: str, asked: CheckRequest) -> Response:
        return await self._paying(self._service.check, request, analyst, asked)

    async def _paying(
        self, work: Callable[..., Record], request: Request, analyst: str, asked: QueryRequest
    ) -> Response:
        entry = request.state.entry
        entry.asked = asked.model_dump(exclude_defaults=True)
        if not asked.dry_run:
            if not await self._log(entry):
                return _error(request, 503, _UNLOGGED)
            request.state.is_logged = True
        async with self._once(analyst, asked) as asked:
            started = time.monotonic()
            record = await run_sync(work, analyst, asked, limiter=self._queries)
            if record["privacy"]["answered"] and not record["privacy"]["repeat"]:
                entry.charged = cost_of(record["privacy"])
            entry.answer, response = record["id"], JSONResponse(record, headers=_HEADERS)
            await anyio.sleep((started - time.monotonic()) % _TICK)
            return response

    @asynccontextmanager
    async def _once(self, analyst: str, asked: QueryRequest) -> AsyncIterator[QueryRequest]:
        """Yield a request, as a repeat if the same fresh one is still waiting for its reply."""
        if asked.dry_run or not asked.fresh or asked.replaces:
            yield asked
        elif first := self._buying.get(key := (analyst, str(asked.as_record()))):
            await first.wait()
            yield asked.model_copy(update={"fresh": False})
        else:
            self._buying[key] = anyio.Event()
            try:
                yield asked
            finally:
                self._buying.pop(key).set()

    async def _log(self, entry: LoggedRequest) -> bool:
        """Return whether the entry could be written. If not, tell the steward."""
        try:
            await run_sync(self._requests.add, entry)
        except StorageError as error:
            log.error("No request is served until this is mended: %s", error)
            return False
        return True


async def _body(request: Request) -> bytes | None:
    """Return a request's body, or None as soon as it proves too large."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_BODY:
            return None
    return body


def _error(request: Request, status: int, message: str) -> Response:
    request.state.entry.error = message
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"error": message}, status, _HEADERS | challenge)
