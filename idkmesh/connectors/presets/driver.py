"""The driver that runs a preset's program with a model connection or a subscription login."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from idkmesh.connectors.acp.channel import AcpChannel
from idkmesh.connectors.local.program import Program, ProgramContext
from idkmesh.connectors.models.catalog import is_private, plain_name
from idkmesh.connectors.models.drivers import BaseUrl, ModelName, require_encryption
from idkmesh.connectors.models.protocols import PROTOCOLS
from idkmesh.connectors.models.upstream import Upstream
from idkmesh.connectors.presets import repo_hooks
from idkmesh.connectors.presets.logins import upstream_of
from idkmesh.connectors.presets.own_setup import OwnSetupDriver
from idkmesh.connectors.presets.preset import Login, Preset, combined, preset
from idkmesh.connectors.presets.transcribed import TranscribedDriver
from idkmesh.connectors.protocol import RESTART_FOR_PATH, Driver
from idkmesh.domain.codes import Duty, FailureCode, Rejection
from idkmesh.domain.connection import Billing, ConnectionProfile, Families, Fault
from idkmesh.domain.errors import UsageError
from idkmesh.domain.model import SecretReference
from idkmesh.domain.observation import Ending, Failed
from idkmesh.store import secrets

if TYPE_CHECKING:
    from idkmesh.execution.host import Host
    from idkmesh.execution.run_folder import RunFolder

SUBSCRIPTION_RUNS_A_DAY = 20
_LOGIN_KEYS = frozenset({"name", "base_url", "paid_fallback"})


class PresetDriver(OwnSetupDriver, TranscribedDriver):
    """A connection to a known agent program, such as Claude Code or Codex."""

    repository_hooks: bool = False
    login: SecretReference | None = None
    name: ModelName | None = None
    base_url: BaseUrl | None = None
    paid_fallback: bool = False

    @property
    def preset(self) -> Preset:
        return preset(self.driver)

    @property
    def title(self) -> str:
        return self.preset.title

    @property
    def _subscription(self) -> Login | None:
        return self.preset.login if self.login else None

    def secrets(self, others: Mapping[str, Driver]) -> tuple[str, ...]:
        return (*([self.login] if self.login and self._subscription else ()), *super().secrets(others))

    def _refuse_ended_login(self) -> None:
        if self.login and self.preset.login_ended:
            raise UsageError(self.preset.login_ended)

    def default_duties(self) -> tuple[Duty, ...]:
        """A subscription allows few runs a day, so by default it is not used for writing acceptance tests."""
        return (Duty.CHANGE, Duty.PLAN) if self.login else tuple(Duty)

    def profile(self, name: str, others: Mapping[str, Driver]) -> ConnectionProfile:
        self._validate(others)
        profile = super().profile(name, others)
        if not (login := self._subscription):
            return profile
        model = plain_name(self.name or self.driver)
        families = Families(provider=login.provider, model=model, agent=self.driver, execution="local")
        overrides = {
            "families": profile.families if self.family else families,
            "billing": Billing.SUBSCRIPTION,
            "external": True,
            "paid_fallback": self.paid_fallback,
            "max_concurrency": self.max_concurrency if "max_concurrency" in self.model_fields_set else 1,
            "max_runs_per_day": self.max_runs_per_day or SUBSCRIPTION_RUNS_A_DAY,
        }
        return profile.model_copy(update=overrides)

    def _validate(self, others: Mapping[str, Driver]) -> None:
        title, login = self.preset.title, self._subscription
        if self.secret:
            raise ValueError(
                "a key belongs to a model connection. Move `secret` there, and name it in `model`."
            )
        if self.mcp_servers and not self.preset.takes_mcp_servers:
            raise ValueError(f"{title} cannot be given MCP servers. Remove `mcp_servers`.")
        if self.login and self.preset.login_ended:
            return  # The probe reports this connection, so that the other connections keep working.
        if self.login and not login:
            raise ValueError(f"{title} has no subscription login here. Give it a `model` instead.")
        if bool(self.model) == bool(self.login):
            either = ", or a subscription's `login`, but not both" if self.preset.login else ""
            raise ValueError(f"give it a `model`, which names a model connection{either}.")
        if login and self.base_url:
            require_encryption(self.base_url)
        if login and self.cost_usd_per_run:
            raise ValueError("a subscription is capped by `max_runs_per_day`. Remove `cost_usd_per_run`.")
        if not login and (misplaced := sorted(_LOGIN_KEYS & self.model_fields_set)):
            raise ValueError(
                f"`{misplaced[0]}` goes with a `login`. Remove it, or move it to the model connection."
            )
        if (model := self.connection(others)) and not self.preset.protocol_among(model.protocols):
            supported = " or ".join(PROTOCOLS[protocol].title for protocol in self.preset.protocols)
            raise ValueError(
                f"{title} speaks {supported}, which the driver of `{self.model}` does not. Name another `model`."
            )

    def programs(self) -> tuple[str, ...]:
        return (self.preset.executable,)

    async def probe(self, host: Host, others: Mapping[str, Driver]) -> list[Fault]:
        self._refuse_ended_login()
        if self.login:
            self._login_upstream(await secrets.resolve(self.login))
        faults = await super().probe(host, others) + await self._relay_outage()
        if not shutil.which(self.preset.executable):
            detail = (
                f"`{self.preset.executable}` is not on the service's PATH; install it ({self.preset.install}). "
                + RESTART_FOR_PATH
            )
            faults.append(Fault(code=Rejection.CONNECTOR_UNAVAILABLE, detail=detail))
        return faults

    async def ping(self, others: Mapping[str, Driver], *, with_key: bool) -> list[Fault]:
        if self.base_url and is_private(self.base_url):
            return await self._relay_outage()
        return await super().ping(others, with_key=with_key)

    async def _relay_outage(self) -> list[Fault]:
        """Check that a login's `base_url` answers. The login is not sent, so the subscription's quota is not used."""
        if not self.base_url:
            return []
        from idkmesh.connectors.models.model_list import listing

        return (
            await listing(Upstream(base_url=self.base_url, protocols=(), model=None), "/")
        ).outage_faults()

    async def describe(self, host: Host, others: Mapping[str, Driver]) -> str:
        tested = f"tested with {self.preset.tested_with}" if self.preset.tested_with else "untested"
        source = "a subscription login" if self.login else await super().describe(host, others)
        return f"{self.preset.title} ({tested}), on {source}"

    def _login_upstream(self, saved: str) -> Upstream | None:
        login = self._subscription
        if not self.login or not login:
            return None
        return upstream_of(login, self.login, saved, self.base_url, self.name)

    def upstream(self, setting: ProgramContext) -> Upstream | None:
        return self._login_upstream(setting.secrets[self.login]) if self.login else super().upstream(setting)

    def notices(self, root: Path) -> list[str]:
        markers = repo_hooks.not_loaded(self.preset, hooks_allowed=self.repository_hooks)
        return repo_hooks.not_loaded_notices(self.preset, repo_hooks.files_in_folder(root, markers))

    async def _check_hooks(self, setting: ProgramContext) -> None:
        """Refuse hooks that the program would run unasked, and start the log with those that it will not load."""
        if not self.repository_hooks:
            await repo_hooks.refuse_unstoppable_hooks(setting, self.preset)
        markers = repo_hooks.not_loaded(self.preset, hooks_allowed=self.repository_hooks)
        if found := await repo_hooks.files_in_base(setting, markers):
            notices = repo_hooks.not_loaded_notices(self.preset, found)
            setting.folder.log.touch(mode=0o600)
            setting.folder.log.write_text("".join(f"idkmesh: {each}\n" for each in notices), encoding="utf-8")

    async def program(self, setting: ProgramContext) -> Program:
        self._refuse_ended_login()
        agent_preset, login, upstream = self.preset, self._subscription, self.upstream(setting)
        await self._check_hooks(setting)
        access = self.access(setting, upstream) if upstream else None
        model = upstream.model if upstream else self.name
        instruction = await self.full_instruction(setting, agent_preset.reads, agent_preset.skills_at)
        servers = self.resolved_servers(setting)
        protocol = (
            agent_preset.protocol_among(upstream.protocols, model or "") if upstream and not login else None
        )
        layers = (
            agent_preset.always,
            agent_preset.protocols[protocol] if protocol else None,
            login.settings if login else None,
            agent_preset.named if model else None,
            agent_preset.hooks if self.repository_hooks else agent_preset.no_hooks,
            None if self.web_search else agent_preset.no_web,
            agent_preset.mcp.holding(servers) if servers and agent_preset.mcp else None,
        )
        # The program's settings go beside the instruction file, and are deleted with the run. The sandbox's home is
        # unsuitable, because setup may have left symlinks or settings of its own there.
        instruction_file = PurePosixPath(setting.instruction_file)
        values = {
            "url": access.url if access else "",
            "token": access.token if access else "",
            "model": model or "",
            "folder": str(instruction_file.with_name("agent")),
            "mcp_servers": ",".join(servers) or "none",
            "instruction": instruction,
            "instruction_file": str(instruction_file),
        }
        settings = combined(filter(None, layers), values)
        folder = setting.folder.exchange / "agent"
        folder.mkdir(mode=0o700, exist_ok=True)
        for name, text in settings.file_texts():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        command = (agent_preset.executable, *settings.arguments)
        if access:
            program = access.program(command, settings.env, self.server_paths())
        else:
            program = Program(command=command, env=settings.env, read=self.server_paths())
        if agent_preset.channel == "acp":
            over_acp = {} if agent_preset.mcp else servers
            channel = AcpChannel.of(setting, instruction, over_acp)
            return replace(program, channel=replace(channel, forgets_images=agent_preset.forgets_images))
        if not agent_preset.channel:
            return program
        from idkmesh.connectors.presets.channels import CONNECT

        return CONNECT[agent_preset.channel](program, setting, instruction)

    def session_paths(self) -> tuple[str, ...]:
        return tuple(path if path.startswith("~/") else f"agent/{path}" for path in self.preset.sessions)

    def ending(self, folder: RunFolder, by_exit: Ending) -> Ending:
        ending = super().ending(folder, by_exit)
        if (
            isinstance(ending, Failed)
            and ending.code is FailureCode.AUTHENTICATION_ERROR
            and self._subscription
        ):
            return ending.model_copy(
                update={"detail": f"{ending.detail}. To renew it, {self._subscription.step}"}
            )
        return ending
