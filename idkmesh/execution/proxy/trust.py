"""The CAs that the proxy trusts, and the certificate that it presents when it terminates TLS."""

import os
import ssl
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from idkmesh.execution.proxy.settings import CA_VARIABLES

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem")


def host_trust(env: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many corporate CAs fail the strict check.
    files = {env[name] for name in CA_VARIABLES if name in env}
    # Python loads CAs from a folder only on demand, so `bundle` could not list them. If no CA is loaded yet, load the
    # system's bundle files.
    if not context.get_ca_certs(binary_form=True):
        files.update(_SYSTEM_BUNDLES)
    for file in files:
        with suppress(OSError):
            context.load_verify_locations(cafile=file)
    if folder := env.get("SSL_CERT_DIR"):
        context.load_verify_locations(capath=folder)
    return context


def bundle(context: ssl.SSLContext) -> str:
    """The trusted CAs as PEM, without any private key that their files held."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))


def interception_context(hosts: Collection[str]) -> tuple[ssl.SSLContext, str]:
    """A server context for `hosts`, and the certificate of its one-off CA, whose key is discarded."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name, name = (x509.Name.from_rfc4514_string(f"CN=idkmesh {role}") for role in ("launch CA", "proxy"))
    now = datetime.now(UTC)

    def certificate(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *uses: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            ca_name, subject, owner.public_key(), x509.random_serial_number()
        ).not_valid_before(now - timedelta(days=1))
        for use in (
            *uses,
            x509.BasicConstraints(ca=owner is ca_key, path_length=None),
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(use, critical=isinstance(use, x509.BasicConstraints))
        signed = builder.not_valid_after(now + timedelta(days=365)).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()

    def named(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    leaf = certificate(name, key, x509.SubjectAlternativeName(list(map(named, hosts))), serves)
    password = os.urandom(16).hex().encode()
    locked = serialization.BestAvailableEncryption(password)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:  # `ssl` loads keys only from files.
        chain = Path(folder, "chain.pem")
        pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
        chain.write_bytes(pem + leaf.encode())
        context.load_cert_chain(chain, password=password)
    return context, certificate(ca_name, ca_key, signs_certificates)
