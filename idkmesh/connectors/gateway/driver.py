"""Connects a local driver to its `model` through the gateway, which also reports usage and model failures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from idkmesh.connectors.gateway.record import Record
from idkmesh.connectors.local.driver import LocalDriver
from idkmesh.connectors.local.program import Program, ProgramContext
from idkmesh.connectors.models.drivers import ModelConnection
from idkmesh.connectors.models.prices import FREE
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.protocol import Driver
from idkmesh.domain.codes import FailureCode, Rejection
from idkmesh.domain.connection import Billing, ConnectionProfile, Fault, Price
from idkmesh.domain.model import Name, digest_of
from idkmesh.domain.observation import Asked, Ending, Failed, Usage
from idkmesh.store.config_errors import suggestion
from idkmesh.util.aio import gather_or_cancel

if TYPE_CHECKING:
    from pathlib import Path

    from idkmesh.connectors.gateway.server import Gateway
    from idkmesh.execution.host import Host
    from idkmesh.execution.run_folder import RunFolder

# Failures that this machine caused. A run keeps such a code even if the gateway also logged a failed model request.
_HOST_FAILURES = (FailureCode.WORKER_LOST, FailureCode.SANDBOX_FAILURE)


@dataclass(frozen=True)
class GatewayEndpoint:
    """The gateway of one run, and the port and token with which the agent program reaches the gateway."""

    gateway: Gateway
    port: int
    token: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def program(self, command: tuple[str, ...], env: Mapping[str, str], read: tuple[Path, ...]) -> Program:
        forwards = {self.port: self.gateway.socket}
        return Program(command=command, env=env, read=read, forwards=forwards, sidecar=self.gateway)


class GatewayDriver(LocalDriver):
    """A local driver whose program can use a model connection without seeing that connection's key."""

    model: Name | None = None
    web_search: bool = False

    def connection(self, others: Mapping[str, Driver]) -> ModelConnection | None:
        if not self.model:
            return None
        if isinstance(found := others.get(self.model), ModelConnection):
            return found
        known = [name for name, driver in others.items() if isinstance(driver, ModelConnection)]
        remedy = suggestion(self.model, known) if known else 'Add one, such as `driver = "anthropic"`.'
        raise ValueError(f"`model` must name a model connection, and `{self.model}` is not one. {remedy}")

    def secrets(self, others: Mapping[str, Driver]) -> tuple[str, ...]:
        model = self.connection(others)
        return (*super().secrets(others), *(model.secrets(others) if model else ()))

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        own = super().profile(name, others)
        if not (connection := self.connection(others)):
            return own
        model = connection.profile(name, others)
        if self.cost_usd_per_run and model.billing is not Billing.FREE:
            raise ValueError("its model is billed by the token. Remove `cost_usd_per_run`.")
        families = model.families.model_copy(update={"agent": self.driver, "execution": "local"})
        overrides = {
            "revision": digest_of(f"{own.revision} {model.revision}".encode()),
            "families": own.families if self.family else families,
            "external": own.external or model.external,
            "billing": own.billing if model.billing is Billing.FREE else model.billing,
        }
        return own.model_copy(update=overrides)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        if not (model := self.connection(others)):
            return await super().probe(host, others)
        if not model.enabled:
            detail = f"its model connection is disabled; see `idkmesh connections enable {self.model}`"
            return [Fault(code=Rejection.CONNECTOR_DISABLED, detail=detail)]
        own, models = await gather_or_cancel(super().probe(host, others), model.probe(host, others))
        return own + models

    def trust_probe_seconds(self, others: Mapping[str, Driver]) -> float:
        model = self.connection(others)
        if model and not self.secret_runs_a_command:
            return model.trust_probe_seconds(others)
        return super().trust_probe_seconds(others)

    async def ping(self, others: Mapping[str, Driver], *, with_key: bool) -> list[Fault]:
        model = self.connection(others)
        return await model.ping(others, with_key=with_key) if model and model.enabled else []

    def metered_price(self, others: Mapping[str, Driver]) -> Price | None:
        model = self.connection(others)
        return model.metered_price(others) if model else None

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        model = self.connection(others)
        return await model.describe(host, others) if model else ""

    def upstream(self, setting: ProgramContext) -> Upstream | None:
        if not (model := self.connection(setting.others)):
            return None
        # Check the price again, since config.toml may have changed since admission.
        model.require_price()
        return model.upstream(setting.secrets[model.secret] if model.secret else "")

    def access(self, setting: ProgramContext, upstream: Upstream) -> GatewayEndpoint:
        import socket
        from secrets import token_hex

        from idkmesh.connectors.gateway.server import Gateway

        token = f"idkmesh-run-{token_hex(16)}"
        gateway = Gateway(
            upstream=upstream,
            folder=setting.folder.path,
            token=token,
            allowance_usd=None if upstream.tariff == FREE else setting.dispatch.allowance_usd,
            web=self.web_search,
        )
        # Without a sandbox the program uses the host's network, so pick a port that is free on the host.
        with socket.create_server(("127.0.0.1", 0)) as free:
            return GatewayEndpoint(gateway, free.getsockname()[1], token)

    def usage(self, folder: RunFolder) -> Usage:
        charges = Record.read(folder.path).charges.values()
        return Usage(
            requests=len(charges),
            input_tokens=sum(charge.input_tokens for charge in charges),
            output_tokens=sum(charge.output_tokens for charge in charges),
            cost_usd=round(sum(charge.cost_usd for charge in charges), 9),
        )

    def ending(self, folder: RunFolder, by_exit: Ending) -> Ending:
        record = Record.read(folder.path)
        failed = by_exit if isinstance(by_exit, Failed) else None
        failure = record.halt
        if not failure and not isinstance(by_exit, Asked) and not (failed and failed.code in _HOST_FAILURES):
            # Look for a failed request in the gateway's log even if the agent reported success, because some agents
            # exit with code 0 after the model server refused their request.
            failure = record.last_failure if record.charges else record.denial
        if not failure:
            return by_exit
        output = failed.output if failed else ""
        return Failed(**vars(failure), output=output)
