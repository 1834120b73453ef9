"""Access control, body size limits and security headers."""

import secrets
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forno.errors import FornoError

MAX_IMAGE_BYTES = 32 << 20
MAX_JSON_BYTES = 1 << 20
UPLOAD_PATHS = ("/api/predict", "/api/edits")
MIN_TOKEN_LENGTH = 16

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # the next process on this port may serve another dataset
}


@dataclass(frozen=True)
class AccessPolicy:
    """By default, only loopback hosts are accepted and no token is required."""

    token: str | None = None
    allowed_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is not None and (
            len(self.token) < MIN_TOKEN_LENGTH or not all("!" <= c <= "~" for c in self.token)
        ):
            raise FornoError(
                f"token must have at least {MIN_TOKEN_LENGTH} ASCII characters, and no spaces."
            )

    @classmethod
    def for_hosts(cls, *hosts: str, token: str | None = None) -> "AccessPolicy":
        """Allow `hosts`. If any is not loopback, a missing `token` is generated."""
        if token is None and not all(map(_is_loopback, hosts)):
            token = secrets.token_urlsafe(24)
        return cls(token, tuple(host.lower() for host in hosts))

    def check_request(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            raise HTTPException(403, f"The host {host!r} is not allowed. Add it with --allow-host.")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Cross-origin requests are not allowed.")
        if not path.startswith("/api/"):
            return  # static files hold no user data
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(403, "Cross-origin requests are not allowed.")
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if self.token and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(credentials.encode(), self.token.encode())
        ):
            raise HTTPException(
                401,
                "This studio requires the token that it printed at startup.",
                {"WWW-Authenticate": "Bearer"},
            )

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        # DNS rebinding needs a host name, so an IP address is safe once a token is required.
        is_safe_address = bool(self.token and _parse_address(name))
        return _is_loopback(name) or name in self.allowed_hosts or is_safe_address


class AccessMiddleware:
    """Checks `policy`, the body's size and the Forno-Instance header before a route runs."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy, instance: str) -> None:
        self.app, self.policy, self.instance = app, policy, instance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, received_bytes = Headers(scope=scope), 0
        max_bytes = MAX_IMAGE_BYTES if scope["path"] in UPLOAD_PATHS else MAX_JSON_BYTES

        def check_size(byte_count: int) -> None:
            if byte_count > max_bytes:
                raise HTTPException(413, f"The body exceeds the limit of {max_bytes >> 20} MB.")

        async def receive_with_limit() -> Message:  # a chunked body has no Content-Length
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            check_size(received_bytes)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        try:
            self.policy.check_request(scope["path"], headers)
            check_size(int(headers.get("content-length", 0)))
            if headers.get("forno-instance", self.instance) != self.instance:
                raise HTTPException(410, "The studio was restarted. Read /api/studio again.")
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, send_with_headers)
        await self.app(scope, receive_with_limit, send_with_headers)


def _parse_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _parse_address(name)
    return address.is_loopback if address else name.lower() == "localhost"
