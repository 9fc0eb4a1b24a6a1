"""Connects to the operator's own Temporal cluster, and explains a failure to connect."""

import asyncio
import os
import re
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfigProfile, ClientConnectConfig
from temporalio.service import RPCError

from idkmesh.domain.cluster import Cluster, checked_address
from idkmesh.domain.codes import FailureCode
from idkmesh.domain.errors import IdkmeshError, UsageError
from idkmesh.store import secrets

CLUSTER_REMEDY = "Check [cluster] in config.toml, and the TEMPORAL_* settings."
ANSWER_SECONDS = 10

_CLIENT_CERTIFICATE = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
# Each row has a pattern for a connection error, its failure code and its message. The first match is reported.
# Patterns are needed because the SDK tells these errors apart only in their text.
_FAULTS = (
    (
        r"NotValidForName",
        FailureCode.CONFIGURATION_ERROR,
        "has a certificate for another name. Use that name in `address`, or set TEMPORAL_TLS_SERVER_NAME.",
    ),
    (
        r"InvalidCertificate\((Expired|NotValidYet)",
        FailureCode.CONFIGURATION_ERROR,
        "has a certificate that is out of date. Renew it, or set this machine's clock.",
    ),
    (
        r"InvalidCertificate",
        FailureCode.CONFIGURATION_ERROR,
        "has a certificate that is not trusted here. Set TEMPORAL_TLS_SERVER_CA_CERT_PATH to the PEM file of its CA.",
    ),
    (
        r"InvalidContentType",
        FailureCode.CONFIGURATION_ERROR,
        "does not speak TLS. Check the port, or set `tls = false` under [cluster].",
    ),
    (
        r"KeyMismatch|PrivateKeyParse|CertificateParse|both client cert",
        FailureCode.CONFIGURATION_ERROR,
        f"was not tried. {_CLIENT_CERTIFICATE} must name a certificate and its own key, as PEM files.",
    ),
    (
        r"(?i:unauthenticated|permission_?denied)|status: 40[13]",
        FailureCode.AUTHENTICATION_ERROR,
        "refused us. Give `api_key` under [cluster] a key that may use the namespace {namespace}.",
    ),
    (
        r"AlertReceived\(\w*(Certificate|UnknownCA)|status: 400",
        FailureCode.AUTHENTICATION_ERROR,
        f"refused us. Set {_CLIENT_CERTIFICATE} to a client certificate that it trusts.",
    ),
    (
        r"^NOT_FOUND",
        FailureCode.CONFIGURATION_ERROR,
        "has no namespace {namespace}. Create it, or set `namespace` under [cluster].",
    ),
    (r"ConnectionRefused", FailureCode.PROVIDER_UNAVAILABLE, f"takes no connection. {CLUSTER_REMEDY}"),
)


async def connect_to_cluster(cluster: Cluster) -> Client:
    settings = await _settings(cluster)
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            client = await Client.connect(**settings)
            # Connecting needs no permission, so also make a call, to check that the namespace exists and accepts this
            # client.
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
        return client
    except TimeoutError:
        raise _explained(f"silent for {ANSWER_SECONDS} s", settings) from None
    except RPCError as error:
        raise _explained(f"{error.status.name}: {error}", settings) from None
    except (RuntimeError, ValueError) as error:
        raise _explained(str(error), settings) from None


async def _settings(cluster: Cluster) -> ClientConnectConfig:
    settings = _standard_settings()
    if cluster.api_key:
        settings["api_key"] = await secrets.resolve(cluster.api_key)
    # Refuse a key that is not printable ASCII, because the SDK would silently connect without it.
    if not re.fullmatch(r"[ -~]*", settings.get("api_key", "")):
        raise UsageError(f"{cluster.api_key or 'TEMPORAL_API_KEY'} must hold only the key, on one line.")
    if cluster.namespace:
        settings["namespace"] = cluster.namespace
    if cluster.tls is not None:
        settings["tls"] = cluster.tls and (settings.get("tls") or True)
    if not (address := cluster.address or settings.get("target_host")):
        raise UsageError("[cluster] does not say where Temporal is. Set its `address`, or TEMPORAL_ADDRESS.")
    try:
        settings["target_host"] = checked_address(address)
    except ValueError as error:
        raise UsageError(f"TEMPORAL_ADDRESS, or the profile's address: {error}.") from None
    return settings


def _standard_settings() -> ClientConnectConfig:
    try:
        profile = ClientConfigProfile.load()
        tls, named = profile.tls, os.environ.get("TEMPORAL_CONFIG_FILE")
        files = (tls.server_root_ca_cert, tls.client_cert, tls.client_private_key) if tls else ()
        for file in (named and Path(named), *files):
            # A relative path would fail in the workers, which run in another folder.
            if isinstance(file, Path) and not file.is_absolute():
                raise UsageError(f"A TEMPORAL_* setting names {file}. Give the whole path: {file.absolute()}")
        return profile.to_client_connect_config()
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. Fix the TEMPORAL_TLS_* setting that names it."
        ) from None
    except (RuntimeError, ValueError) as error:
        # Keep only the error's first line, because later lines quote the settings file, which may hold a key.
        cause = str(error).partition("\n")[0]
        raise UsageError(f"Temporal's own settings are not valid ({cause}). {CLUSTER_REMEDY}") from None


def _explained(cause: str, settings: ClientConnectConfig) -> IdkmeshError:
    lead, key = f"Temporal at {settings['target_host']}", settings.get("api_key")
    for sign, code, words in _FAULTS:
        if re.search(sign, cause):
            said = words.format(namespace=settings.get("namespace", "default"))
            return IdkmeshError(f"{lead} {said}", code)
    remedy = CLUSTER_REMEDY
    if "after connection" in cause:  # The server closed the connection, and TLS does not always say why.
        remedy = (
            f"If it wants a client certificate, check {_CLIENT_CERTIFICATE}."
            if settings.get("tls", bool(key))
            else "If it wants TLS, set `tls = true` under [cluster]."
        )
    cause = cause.replace(key, "KEY") if key else cause
    gist = re.search(r'message: "([^"]+)"', cause)
    detail = (gist[1] if gist else cause).partition("\n")[0][:200]
    return IdkmeshError(f"{lead} does not answer ({detail}). {remedy}", FailureCode.PROVIDER_UNAVAILABLE)
