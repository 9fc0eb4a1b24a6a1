"""Liveness probes for the service's own processes."""

import asyncio
from contextlib import suppress

from idkmesh.execution import awake

# A gRPC server answers HTTP/2's preface and an empty SETTINGS frame with its own settings.
GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
HTTP_GREETING = b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
_TIMEOUT_SECONDS = 10


async def answers(host: str, port: int, greeting: bytes) -> bool:
    """Whether the server sends any reply.

    Connecting is not enough, since the kernel accepts connections for a frozen process.
    """
    with suppress(OSError):
        async with awake.timeout(_TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection(host, port)
            try:
                writer.write(greeting)
                return bool(await reader.read(4096))
            finally:
                writer.close()
    return False
