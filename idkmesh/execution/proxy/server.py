"""The HTTP proxy for one sandboxed command. It serves CONNECT and plain HTTP requests.

TLS passes through untouched, except to a package index that the host has a credential for. The proxy terminates that
TLS connection and adds the credential, so URLs and lock files need not change. The proxy also terminates TLS when a
setup is repeated to find out whether an index is answering with errors.
"""

import asyncio
import re
import ssl
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from idkmesh.execution.proxy.addresses import host_and_port
from idkmesh.execution.proxy.dialer import Dialer, Forbidden
from idkmesh.execution.proxy.settings import HostSettings, authorization_for, authorization_in
from idkmesh.execution.proxy.streams import CHUNK_BYTES, Handler, Stream, splice
from idkmesh.execution.proxy.trust import bundle, interception_context
from idkmesh.execution.proxy.url_tokens import ResponseMask, is_package_file
from idkmesh.execution.proxy.urls import DEFAULT_PORTS, Origin

_OUTAGE_STATUSES = (429, 500, 502, 503, 504)
_HOP_HEADERS = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade"}
_SAFE_HEADERS = {
    b"accept", b"accept-encoding", b"user-agent", b"range", b"cache-control", b"if-none-match",
    b"if-modified-since", b"if-range", b"content-length", b"transfer-encoding", b"content-type",
    b"content-encoding", b"git-protocol",
}  # fmt: skip
"""The only headers that are forwarded with a credential.

Another header, such as X-HTTP-Method-Override, could turn a read into a write.
"""
_TEXT = re.compile(rb"text/|json|xml")


class _Peer:
    """One side of an HTTP/1.1 conversation."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.http = h11.Connection(role)
        self.reader, self.writer = stream

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(CHUNK_BYTES))
        return event

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def pass_body_to(self, other: "_Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    def prepare_for_reuse(self) -> bool:
        if reusable := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable


@dataclass(frozen=True, repr=False)
class _Route:
    """What the client asked for, and where the request goes once the credentials are added."""

    asked_origin: Origin
    asked_target: str
    origin: Origin
    target: str
    authorization: str | None

    @property
    def has_credential(self) -> bool:
        return bool(self.authorization) or self.target != self.asked_target


class Proxy:
    """Serves a sandbox's HTTP and CONNECT requests, and adds package indexes' credentials to them."""

    def __init__(self, settings: HostSettings, dialer: Dialer, inspected: Iterable[Origin] = ()) -> None:
        """The proxy also reads the traffic of the `inspected` servers, to see whether they fail."""
        self.dialer = dialer
        self._credentials = settings.credentials
        self._indexes = settings.indexes
        self._tokens = settings.url_tokens
        origins = {each.origin for each in settings.credentials} | self._tokens.origins
        self._intercepted = {(origin.host, origin.port): origin for origin in (*inspected, *origins)}
        """The servers whose requests the proxy reads, and adds any credential to."""
        self.ca_bundle: str | None = None
        """The host's CAs and the proxy's own, when the proxy terminates TLS for some server."""
        if hosts := {origin.host for origin in self._intercepted.values() if origin.scheme == "https"}:
            self._server_tls, ca = interception_context(hosts)
            self.ca_bundle = ca + bundle(dialer.trust)

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._serve_requests((reader, writer), None)

    def direct_to(self, host: str, port: int) -> Handler:
        """Make a handler that forwards to an allowed loopback port of the host.

        Such a port needs its own handler, because clients do not send loopback requests to a proxy.
        """

        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if origin := self._intercepted.get((host, port)):
                await self._intercept((reader, writer), origin)
                return
            # Reading the requests to a plain HTTP index shows whether the index is failing.
            if (origin := Origin("http", host, port)) in self._indexes and not self.dialer.proxy_for(origin):
                await self._intercept((reader, writer), origin)
                return
            with suppress(Forbidden):
                outside = await self.dialer.open(Origin("https", host, port))
                with closing(outside[1]):
                    await splice((reader, writer), outside)

        return handle

    async def _intercept(self, stream: Stream, origin: Origin) -> None:
        if origin.scheme == "https":
            await stream[1].start_tls(self._server_tls)
        await self._serve_requests(stream, origin)

    async def _serve_requests(self, stream: Stream, only: Origin | None) -> None:
        """Serve one client connection. With `only`, it is an intercepted connection to that server."""
        client = _Peer(h11.SERVER, stream)
        kept: tuple[Origin, _Peer] | None = None
        try:
            while isinstance(request := await client.receive(), h11.Request):
                if request.method == b"CONNECT" and not only:
                    await self._tunnel(client, request.target.decode())
                    return
                route = self._route(request, *_destination(request.target.decode(), only))
                if kept and (
                    kept[0] != route.origin or not kept[1].prepare_for_reuse() or kept[1].reader.at_eof()
                ):
                    kept[1].writer.close()
                    kept = None
                kept = kept or (route.origin, await self._connect(route.origin))
                response = await self._ask(client, kept[1], request, route)
                if response.status_code == HTTPStatus.UNAUTHORIZED:
                    self._note_rejection(route)
                await self._reply(client, kept[1], response, route)
                if not client.prepare_for_reuse():
                    return
        except Forbidden as error:
            await _send_error(client, HTTPStatus.FORBIDDEN, f"Refused: {error}")
        except (OSError, ValueError, h11.ProtocolError) as error:
            by_client = not isinstance(error, OSError) and (not kept or client.http.their_state is h11.ERROR)
            # Do not pass on a protocol error's message, because it may quote a header or URL that contains a
            # credential.
            cause = "not valid HTTP" if isinstance(error, h11.ProtocolError) else str(error) or "timed out"
            await _send_error(
                client, HTTPStatus.BAD_REQUEST if by_client else HTTPStatus.BAD_GATEWAY, f"Failed: {cause}"
            )
        finally:
            if kept:
                kept[1].writer.close()

    async def _ask(self, client: _Peer, server: _Peer, request: h11.Request, route: _Route) -> h11.Response:
        """Forward a request, and record whether the server failed to serve a download."""
        outgoing, is_read = self._outgoing(request, route), request.method in (b"GET", b"HEAD")
        try:
            response = await _send_request(client, server, outgoing)
        except (OSError, h11.RemoteProtocolError):
            if is_read and client.http.their_state is not h11.ERROR:
                self.dialer.record_answer(route.origin, route.asked_target, "closed the connection")
            raise
        is_outage = is_read and response.status_code in _OUTAGE_STATUSES
        outage = f"answered {response.status_code}" if is_outage else None
        self.dialer.record_answer(route.origin, route.asked_target, outage)
        return response

    def _route(self, request: h11.Request, origin: Origin, target: str) -> _Route:
        method = request.method.decode()
        authorization = authorization_for(self._credentials, origin, method, self._tokens.as_shown(target))
        is_withheld = authorization == ""
        real = (origin, target) if is_withheld else self._tokens.restore(origin, method, target)
        return _Route(origin, target, *real, authorization if real[0] == origin else None)

    async def _reply(self, client: _Peer, server: _Peer, response: h11.Response, route: _Route) -> None:
        status, reason, given = response.status_code, response.reason, dict(response.headers)
        dropped = _HOP_HEADERS | ({b"set-cookie"} if route.has_credential else set())
        headers = [(name, to) for name, to in response.headers.raw_items() if name.lower() not in dropped]
        mask = None
        if route.asked_origin in self._tokens.origins:
            mask = self._tokens.mask(route.asked_origin, route.asked_target, is_error=status >= 400)
            reason, headers = mask.whole(reason), [(name, mask.whole(to)) for name, to in headers]
            if location := given.get(b"location"):
                self._tokens.allow_redirect(route.asked_origin, mask.whole(location).decode("latin-1"))
        # Do not replace tokens inside a package file, because the client checks the file's hash and length.
        is_file = status < 300 and is_package_file(route.asked_target)
        if not mask or (is_file and not _TEXT.search(given.get(b"content-type", b""))):
            await client.send(h11.Response(status_code=status, headers=headers, reason=reason))
            await server.pass_body_to(client)
            return
        encoding = given.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"deflate"):
            raise OSError("the index compressed its answer in a format that was not asked for")
        headers = [
            each for each in headers if each[0].lower() not in (b"content-length", b"content-encoding")
        ]
        await client.send(h11.Response(status_code=status, headers=headers, reason=reason))
        await _pass_masked_body(server, client, mask, is_compressed=encoding != b"identity")

    def _note_rejection(self, route: _Route) -> None:
        server = route.origin.authority()
        for credential in self._credentials if route.authorization else ():
            if (credential.origin, credential.authorization) == (route.origin, route.authorization):
                self.dialer.note(f"{server} rejected its credential. Check {credential.source}.")
        if route.target != route.asked_target and not route.authorization:
            self.dialer.note(f"{server} rejected the token in its URL. Check your own settings for it.")

    async def _tunnel(self, client: _Peer, authority: str) -> None:
        host, port = host_and_port(authority)
        port = port or DEFAULT_PORTS["https"]
        await client.receive()  # The end of the request.
        established = h11.Response(status_code=200, headers=[], reason=b"Connection established")
        stream = (client.reader, client.writer)
        if origin := self._intercepted.get((host, port)):
            await client.send(established)
            await self._intercept(stream, origin)
            return
        outside = await self.dialer.open(Origin("https", host, port))
        with closing(outside[1]):
            await client.send(established)
            outside[1].write(client.http.trailing_data[0])
            await splice(stream, outside)

    async def _connect(self, origin: Origin) -> _Peer:
        secure = origin.scheme == "https"
        reader, writer = await self.dialer.open(origin, tunnel=secure)
        if secure:
            try:
                await writer.start_tls(self.dialer.trust, server_hostname=origin.host)
            except ssl.SSLCertVerificationError as error:
                self.dialer.note(
                    f"The certificate of {origin.authority()} is not trusted: {error.verify_message.rstrip('.')}. "
                    "If a private CA signed it, name that CA's file in SSL_CERT_FILE."
                )
                raise
        return _Peer(h11.CLIENT, (reader, writer))

    def _outgoing(self, request: h11.Request, route: _Route) -> h11.Request:
        origin, target = route.origin, route.target
        dropped = _HOP_HEADERS | {b"host", b"expect"}
        if route.asked_origin in self._tokens.origins:
            # Ask for the whole page, uncompressed. The proxy could not find and hide a token in a compressed page, or
            # in a page that is fetched in pieces.
            dropped |= {b"accept-encoding"} | (set() if is_package_file(target) else {b"range"})
        headers = [
            (name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped
        ]
        if request.method == b"TRACE":  # The response would echo the credential of the host's proxy.
            raise Forbidden("TRACE is not passed on.")
        if route.has_credential:
            headers = [(name, value) for name, value in headers if name.lower() in _SAFE_HEADERS]
        if route.authorization:
            headers.append((b"Authorization", route.authorization.encode()))
        if route.asked_origin in self._tokens.origins:
            headers.append((b"Accept-Encoding", b"identity"))
        if origin.scheme == "http" and (proxy := self.dialer.proxy_for(origin)):
            target = f"http://{origin.authority()}{target}"
            if authorization := authorization_in(proxy):
                headers.append((b"Proxy-Authorization", authorization.encode()))
        headers.insert(0, (b"Host", origin.authority().encode()))
        return h11.Request(method=request.method, target=target, headers=headers)


def _destination(target: str, only: Origin | None) -> tuple[Origin, str]:
    if only and target.startswith("/"):
        return only, target
    parts = urlsplit(target)
    if only or parts.scheme not in DEFAULT_PORTS:
        raise ValueError("this is a proxy: ask it for a whole address, or CONNECT")
    host, port = host_and_port(parts.netloc.rpartition("@")[2])
    origin = Origin(parts.scheme, host, port or DEFAULT_PORTS[parts.scheme])
    return origin, (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


async def _send_request(client: _Peer, server: _Peer, request: h11.Request) -> h11.Response:
    """Send a request with its body, and return the head of the response."""
    if client.http.they_are_waiting_for_100_continue:
        await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    await server.send(request)
    await client.pass_body_to(server)
    while isinstance(response := await server.receive(), h11.InformationalResponse):
        pass
    if not isinstance(response, h11.Response):
        raise ConnectionError("the server closed the connection")
    return response


async def _pass_masked_body(server: _Peer, client: _Peer, mask: ResponseMask, is_compressed: bool) -> None:
    decoder = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)  # Either a gzip or a zlib header.
    while isinstance(event := await server.receive(), h11.Data):
        try:
            data = mask.feed(decoder.decompress(event.data) if is_compressed else bytes(event.data))
        except zlib.error:
            raise OSError("the index's answer could not be decompressed") from None
        if data:
            await client.send(h11.Data(data))
    if data := mask.feed(b"", last=True):
        await client.send(h11.Data(data))
    await client.send(h11.EndOfMessage())


async def _send_error(client: _Peer, status: HTTPStatus, message: str) -> None:
    """Send an error response.

    The message is also used as the status line's reason phrase, because most clients print nothing else when a
    CONNECT is refused.
    """
    text = f"idkmesh sandbox: {' '.join(message.split())}".encode("ascii", errors="replace")
    headers = [
        ("Content-Type", "text/plain"),
        ("Content-Length", str(len(text) + 1)),
        ("Connection", "close"),
    ]
    with suppress(h11.LocalProtocolError):  # A response may be under way already.
        await client.send(h11.Response(status_code=status, headers=headers, reason=text))
        await client.send(h11.Data(text + b"\n"), h11.EndOfMessage())
