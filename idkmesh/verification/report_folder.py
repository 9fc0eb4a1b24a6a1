"""The folder, outside the checkout, through which a check is instrumented and reports back."""

import json
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from idkmesh.policy.verdicts.check_results import family, without_parameters
from idkmesh.policy.verdicts.selection import Selection

EVENTS = "events"
REPORTS = "reports"
PYTEST_FALLBACK = "idkmesh-pytest.xml"

_PROBES = Path(__file__).with_name("probes")
_DISTRIBUTION = "python/idkmesh_report-1.dist-info"
_SHIMMED = ("node", "go", "cargo")
_MAX_TITLES_BYTES = 30_000
_PYTHONPATH = re.compile(r"(?<![\w$])PYTHONPATH=")


@dataclass(frozen=True)
class ReportFolder:
    """Installs the reporting plugins for one run, and builds the command that loads them."""

    folder: Path
    inside: str
    """Where the check sees the folder."""

    def prepare(
        self,
        checkout: str,
        only: Collection[str],
        known: Mapping[str, list[str]],
        select: Selection | None = None,
    ) -> None:
        order = {
            "checkout": checkout,
            "only": sorted(map(without_parameters, only)),
            "selection": select and asdict(select),
            "known": {path: sorted(set(map(without_parameters, tests))) for path, tests in known.items()},
        }
        for name in (EVENTS, REPORTS, _DISTRIBUTION, "probes/bin"):
            (self.folder / name).mkdir(parents=True)
        for name, content in {**_probe_files(), "order.json": json.dumps(order).encode()}.items():
            (self.folder / name).write_bytes(content)
        for program in _SHIMMED:
            (self.folder / "probes" / program).chmod(0o755)

    def variables(self, only: Collection[str], select: Selection | None = None) -> Mapping[str, str]:
        # These two pytest options give per-test results even where the plugin is not loaded.
        options = shlex.join(
            ["--continue-on-collection-errors", f"--junitxml={self.inside}/{PYTEST_FALLBACK}"]
            + ["--no-cov"] * bool(select and select.skips_coverage)
        )
        return {
            "IDKMESH_RUN": self.inside,
            "IDKMESH_REPORTS": f"{self.inside}/{REPORTS}",
            "IDKMESH_PYTEST_ADDOPTS": options,
            "IDKMESH_PYTHONPATH": f"{self.inside}/python",
            "IDKMESH_TITLES": _titles(only),
        }

    def command(self, line: str) -> list[str]:
        """The command that runs the check's shell line, after adding the reporting variables to the sandbox's
        environment.
        """
        prelude = """
            for tool in node go cargo; do
                command -v $tool >/dev/null && ln -s "$IDKMESH_RUN/probes/$tool" "$IDKMESH_RUN/probes/bin/"
            done
            export PATH="$IDKMESH_RUN/probes/bin:$PATH"
            export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$IDKMESH_PYTHONPATH"
            export PYTEST_ADDOPTS="$IDKMESH_PYTEST_ADDOPTS $PYTEST_ADDOPTS"
            export NODE_OPTIONS="--require=\\"$IDKMESH_RUN/probes/node_hook.cjs\\" $NODE_OPTIONS"
            export RUBYOPT="-ridkmesh_report $RUBYOPT" RUBYLIB="${RUBYLIB:+$RUBYLIB:}$IDKMESH_RUN/probes"
            exec sh -c "$1"
        """
        return ["sh", "-c", prelude, "sh", _PYTHONPATH.sub("PYTHONPATH=${IDKMESH_PYTHONPATH}:", line)]


@cache
def _probe_files() -> dict[str, bytes]:
    """The files that every report folder starts with."""
    sources = {
        **{f"python/{module.name}": module for module in _PROBES.glob("idkmesh_*.py")},
        "python/sitecustomize.py": _PROBES / "unittest_report.py",
        **{f"probes/{probe.name}": probe for probe in (*_PROBES.glob("*.cjs"), *_PROBES.glob("*.rb"))},
        **{f"probes/{program}": _PROBES / "shim.sh" for program in _SHIMMED},
    }
    # Register pytest's plugin as an entry point, not with `-p`. If a script sets its own PYTHONPATH, an entry point is
    # simply not found, whereas `-p` would stop pytest from starting.
    return {name: source.read_bytes() for name, source in sources.items()} | {
        f"{_DISTRIBUTION}/METADATA": b"Metadata-Version: 2.1\nName: idkmesh-report\nVersion: 1\n",
        f"{_DISTRIBUTION}/entry_points.txt": b"[pytest11]\nidkmesh = idkmesh_report\n",
    }


def _titles(only: Collection[str]) -> str:
    """A pattern for Node's --test-name-pattern; empty when whole files are wanted."""
    if not all("::" in test for test in only):
        return ""
    titles = {title for test in only for title in family(test).removesuffix(" (#)").split("::")[1:]}
    escaped = (re.sub(r"[^\w #]", ".{1,2}", title, flags=re.A).replace("#", ".*") for title in sorted(titles))
    pattern = "|".join(f"^{title}(\\[.*)?$" for title in escaped)
    return pattern if len(pattern) <= _MAX_TITLES_BYTES else ""
