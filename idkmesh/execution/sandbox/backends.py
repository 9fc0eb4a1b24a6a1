"""The table of sandbox backends. A new backend is one module that implements `Sandbox`, and one row here."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from idkmesh.domain.errors import UsageError
from idkmesh.execution.sandbox import bare, bubblewrap, seatbelt
from idkmesh.execution.sandbox.backend import SandboxFactory

AUTO = "auto"


@dataclass(frozen=True)
class BackendSpec:
    """How to find one kind of sandbox, and where it runs."""

    systems: tuple[str, ...]
    """Values of `platform.system()`."""
    find: Callable[[bool], Awaitable[Sequence[SandboxFactory]]]
    """Returns the installations to try, best first. It may download one, with a progress bar if passed True."""
    remedy: Callable[[], str] = str
    """Returns what the user should do when the self-test fails."""
    isolates: bool = True
    """A backend that does not isolate skips the self-test, and `auto` never picks it."""


BACKENDS: Mapping[str, BackendSpec] = {
    "bubblewrap": BackendSpec(("Linux",), bubblewrap.find, bubblewrap.remedy),
    "seatbelt": BackendSpec(("Darwin",), seatbelt.find, seatbelt.remedy),
    "none": BackendSpec((), bare.find, isolates=False),
}
"""The backends, keyed by the value of `sandbox` in config.toml. `auto` tries this system's backends in order."""


def check_backend_name(name: str) -> None:
    if name != AUTO and name not in BACKENDS:
        choices = ", ".join(f'"{each}"' for each in (AUTO, *BACKENDS))
        raise UsageError(f"`sandbox` in config.toml is {name!r}. Set it to one of {choices}.")


def backends_for(name: str, system: str) -> list[BackendSpec]:
    """The backends to try for a `sandbox` setting. Empty if none of them runs on `system`."""
    check_backend_name(name)
    if name == AUTO:
        return [spec for spec in BACKENDS.values() if spec.isolates and system in spec.systems]
    spec = BACKENDS[name]
    return [spec] if system in spec.systems or not spec.systems else []
