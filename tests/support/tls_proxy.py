"""TLS proxies on loopback, such as nginx in front of Temporal, with generated certificates."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.mesh import eventually
from tests.support.servers import free_port, program

API_KEY = "a-dummy-temporal-key"
_AUTH_MODES = {
    "tls": "",
    "mutual": "ssl_verify_client on;",
    "key": f'if ($http_authorization != "Bearer {API_KEY}") {{ return 401; }}',
    # Like Temporal's own authorizer, this lets anybody connect, and then refuses each gRPC call.
    "authorizer": """if ($uri !~ GetSystemInfo) { return 200; }
        types {} default_type application/grpc;
        add_header grpc-status $denied; add_header grpc-message $why;""",
}
_CONFIG = """
user root; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; http2 on; client_max_body_size 0; grpc_read_timeout 5m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    ssl_certificate server.pem; ssl_certificate_key server.key; ssl_client_certificate ca.pem;
    map $uri $denied {{ ~GetSystemInfo ""; default 7; }}
    map $uri $why {{ ~GetSystemInfo ""; default "Refused $http_authorization"; }}
    {servers}
}}
"""


def _certify(folder, name, issuer=None):
    """Write NAME.pem and NAME.key. With no issuer, the certificate is a self-signed CA."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signed_by = issuer or (key, subject)
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(signed_by, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return key, subject


@contextmanager
def tls_relay(folder, port):
    """Terminate TLS with a self-signed certificate, and relay the bytes to a loopback port.

    Yields the relay's port.
    """
    _certify(folder, "relay")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "relay.pem", folder / "relay.key")

    class Relay(BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                while data := (ready := select([outer, inner], [], [])[0][0]).recv(65536):
                    (inner if ready is outer else outer).sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def tls_front(folder, temporal):
    """Run nginx, and yield its address for each of `_AUTH_MODES`.

    `folder` gets the certificates `ca`, `server` and `client`, and `stranger`, which `other-ca` signed.
    """
    ours, theirs = _certify(folder, "ca"), _certify(folder, "other-ca")
    for name, issuer in (("server", ours), ("client", ours), ("stranger", theirs)):
        _certify(folder, name, issuer)
    ports = {mode: free_port() for mode in _AUTH_MODES}
    servers = (
        f"server {{ listen 127.0.0.1:{ports[mode]} ssl; {directives} location / {{ grpc_pass {temporal}; }} }}"
        for mode, directives in _AUTH_MODES.items()
    )
    (folder / "nginx.conf").write_text(_CONFIG.format(servers="\n".join(servers)))

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", ports["key"])):
            return True

    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command, env={}) as nginx:
        try:
            eventually(answers, 20)
            yield {mode: f"localhost:{port}" for mode, port in ports.items()}
        finally:
            nginx.kill()
