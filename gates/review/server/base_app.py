"""What every page behind a private link has: authentication, assets, error handling and security headers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from pydantic import ValidationError

from gates.review.server.errors import RequestConflictError, ResourceNotFoundError
from harness.errors import BakeoffError, InvalidInputError

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "bakeoff",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex, nofollow, noarchive",
}
MEDIA_TYPE_BY_SUFFIX = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
MAX_REVIEW_REQUEST_BYTES = 256 * 1024

RequestHandler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class PrivateLinkApp[Session](ABC):
    """Serves a page and its JSON API. The token in a link is the only credential, and selects one person's session.

    That person reads the error texts, so they are in plain words, and `warn` receives the internal errors.
    `public_url` is the server's URL behind a proxy. The files in `asset_directories` add to the shared assets, and
    replace those of the same name.
    """

    def __init__(self, public_url: str | None, warn: Callable[[str], None], *asset_directories: Traversable) -> None:
        self._warn = warn
        self._public_host = urlsplit(public_url or "").netloc
        directories = (files(__package__) / "page", *asset_directories)
        self._assets = {asset.name: asset.read_bytes() for directory in directories for asset in directory.iterdir()}

    def create_application(self) -> web.Application:
        """Return the aiohttp application, with its routes, error handling and security headers."""
        application = web.Application(middlewares=[self._handle_errors], client_max_size=MAX_REVIEW_REQUEST_BYTES)
        application.on_response_prepare.append(_add_security_headers)
        application.add_routes(
            [
                web.get("/r/{token}", self._handle_missing_slash),
                web.get("/r/{token}/", self._handle_asset),
                web.get("/r/{token}/page/{name}", self._handle_asset),
                *self._list_routes(),
            ]
        )
        return application

    @abstractmethod
    def _list_routes(self) -> list[web.RouteDef]:
        """Return the routes of the JSON API. Each handler calls `_authenticate` first."""

    @abstractmethod
    def _find_session(self, token: str) -> Session | None:
        """Return the session that `token` selects, or None if it is unknown or revoked. This may block."""

    @web.middleware
    async def _handle_errors(self, request: web.Request, handler: RequestHandler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPNotFound, ResourceNotFoundError:
            status = HTTPStatus.NOT_FOUND
            text = "This link opens nothing. Ask whoever sent it for a new one."
        except web.HTTPForbidden:
            status = HTTPStatus.FORBIDDEN
            text = "Only the review page may write here."
        except RequestConflictError as error:
            status = HTTPStatus.CONFLICT
            text = str(error)
        except ValidationError:
            status = HTTPStatus.BAD_REQUEST
            text = "The request is not one that the review page sends."
        except InvalidInputError as error:
            status = HTTPStatus.BAD_REQUEST
            text = str(error)
        except (BakeoffError, OSError) as error:
            self._warn(str(error))  # The message may contain paths and agent names, so the response omits it.
            status = HTTPStatus.SERVICE_UNAVAILABLE
            text = "The server has a problem. Tell whoever sent you the link."
        return web.Response(status=status, text=text)

    async def _authenticate(self, request: web.Request) -> Session:
        """Return the session that the request's token selects. A bad token gives 404, and a cross-origin POST 403."""
        session = await asyncio.to_thread(self._find_session, request.match_info["token"])
        if session is None:
            raise web.HTTPNotFound
        if request.method == hdrs.METH_POST and not self._is_same_origin_request(request):
            raise web.HTTPForbidden
        return session

    async def _handle_missing_slash(self, request: web.Request) -> web.Response:
        await self._authenticate(request)
        raise web.HTTPFound(f"{request.match_info['token']}/")

    async def _handle_asset(self, request: web.Request) -> web.Response:
        await self._authenticate(request)
        name = request.match_info.get("name", "index.html")
        if name not in self._assets:
            raise web.HTTPNotFound

        media_type = MEDIA_TYPE_BY_SUFFIX[PurePosixPath(name).suffix]
        return web.Response(body=self._assets[name], content_type=media_type, charset="utf-8")

    def _is_same_origin_request(self, request: web.Request) -> bool:
        """Check for cross-site request forgery.

        A cross-origin JSON request needs a CORS preflight, which this server never approves. Browsers also identify the
        sender in `Sec-Fetch-Site` or `Origin`.
        """
        if request.content_type != "application/json":
            return False
        if "Sec-Fetch-Site" in request.headers:
            return request.headers["Sec-Fetch-Site"] == "same-origin"
        if "Origin" not in request.headers:
            return True

        origin_host = request.headers["Origin"].partition("://")[2]
        return bool(origin_host) and origin_host in (request.host, self._public_host)


async def _add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
