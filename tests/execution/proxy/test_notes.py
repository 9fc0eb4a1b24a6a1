import asyncio
import socket
import ssl

import pytest

from idkmesh.execution.proxy.dialer import Dialer
from idkmesh.execution.proxy.server import Proxy
from idkmesh.execution.proxy.settings import HostSettings
from idkmesh.execution.proxy.trust import interception_context
from idkmesh.execution.proxy.urls import Origin


def dialer_for(port):
    return Dialer(HostSettings(), [f"127.0.0.1:{port}"], None, ())


async def test_an_index_that_does_not_answer_is_named():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        dialer = dialer_for(port := unanswered.getsockname()[1])
        with pytest.raises(ConnectionRefusedError):
            await dialer.open(Origin("http", "127.0.0.1", port))
    [note] = dialer.notes
    assert note.startswith(f"127.0.0.1:{port} could not be reached")


async def test_an_index_with_an_unknown_ca_is_named():
    context, _ = interception_context({"127.0.0.1"})
    server = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=context)
    dialer = dialer_for(port := server.sockets[0].getsockname()[1])
    try:
        with pytest.raises(ssl.SSLCertVerificationError):
            await Proxy(HostSettings(), dialer)._connect(Origin("https", "127.0.0.1", port))
    finally:
        server.close()
    [note] = dialer.notes
    assert f"127.0.0.1:{port} is not trusted" in note and "SSL_CERT_FILE" in note
