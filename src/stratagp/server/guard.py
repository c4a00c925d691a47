"""Access control: requests from web pages of another origin are refused, and on a network a token is required."""

import ipaddress
import secrets
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_RESPONSE_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def is_network_address(host: str) -> bool:
    """Return whether `host` is an IP address other than loopback. A host name or a Unix socket gives False."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return not (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_from_another_origin(headers: Headers) -> bool:
    """Return whether a browser marked the request as coming from another origin. Other clients send no such mark."""
    if site := headers.get("sec-fetch-site"):
        # This header stays right behind a proxy, which may have changed the Host header.
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


class Guard:
    """ASGI middleware that refuses unwanted requests before their bodies are read.

    Args:
        app: the application to protect.
        token: what a request must carry as its bearer token, if anything.
        loopback_only: whether to refuse every request that arrives at a network address.
        public_paths: paths that say nothing about the model. They need no token, and other sites may link to them.
    """

    def __init__(self, app: ASGIApp, token: str | None, loopback_only: bool, public_paths: Collection[str]) -> None:
        self.app, self.token, self.loopback_only, self.public_paths = app, token, loopback_only, public_paths

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        """Return the response that refuses a request, or None if the request is allowed."""
        headers = Headers(scope=scope)
        if self.loopback_only and scope.get("server") and is_network_address(scope["server"][0]):
            message = "This server answers only on loopback. For a network, give create_app a token or its hosts."
            return JSONResponse({"error": message}, 403)
        is_public = scope["path"].removeprefix(scope.get("root_path", "")) in self.public_paths
        is_link = is_public and headers.get("sec-fetch-mode") == "navigate"
        if _is_from_another_origin(headers) and not is_link:
            return JSONResponse({"error": "Requests from a page of another origin are refused."}, 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token is None or is_public:
            return None
        if scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self.token.encode()):
            return None
        message = "This server needs its token, in the header 'Authorization: Bearer TOKEN'."
        return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_RESPONSE_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)
