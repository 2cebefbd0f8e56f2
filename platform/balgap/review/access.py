"""Admits only the user's own page: other web pages and other local users can also reach a loopback port."""

import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class AccessTokens:
    """The secrets of one server. They are in the URL's path, since a cookie is sent to every port of a host."""

    session_token: str = field(default_factory=secrets.token_urlsafe)
    launch_token: str | None = field(default_factory=secrets.token_urlsafe)
    """Redirects to the page once. It goes on the browser's command line, which other local users can read."""


class AccessMiddleware:
    """Refuses a request with a foreign `Host` or `Origin` header, or whose path does not start with the token."""

    def __init__(self, app: ASGIApp, tokens: AccessTokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request to the application unless it is intercepted, and add `SECURITY_HEADERS`."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        handler = self._intercept_request(scope) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        """Return the response to a request that must not reach the application, or None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if host.partition(":")[0] not in LOOPBACK_NAMES or headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Only the review page on this computer may use this server.", 403)
        token = scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        if secrets.compare_digest(token, self._tokens.session_token.encode()):
            return None
        if self._tokens.launch_token and secrets.compare_digest(token, self._tokens.launch_token.encode()):
            self._tokens.launch_token = None
            return RedirectResponse(f"/{self._tokens.session_token}/")
        return PlainTextResponse("Open the address that `balgap review` printed. It changes at each start.", 403)
