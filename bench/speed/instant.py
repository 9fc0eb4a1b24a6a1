"""A driver and a verifier that do nothing, so that only the control plane is left to measure."""

from functools import cache

from idkmesh.connectors.protocol import AgentDriver
from idkmesh.domain.candidate import DiffSummary, ResultManifest
from idkmesh.domain.evidence import Baseline, VerificationResult
from idkmesh.domain.observation import Completed, Found, Remains
from tests.support.lifecycle import bundle


class Instant(AgentDriver):
    """A driver whose agent finishes at once with a fixed change."""

    async def probe(self, host, others):
        return []

    def agent(self, host, others):
        return self

    async def start(self, dispatch):
        return Found(handle="instant")

    find = start

    async def observe(self, dispatch):
        return Completed(evidence="at once")

    async def collect(self, dispatch):
        return Remains(work=bundle(dispatch.run))


@cache
def _paths(artifacts, folder):
    (file := folder / "paths").write_text('["value.txt"]')
    return artifacts.attest(file, kind="paths", producer="bench", revision="0" * 40)


def install():
    from idkmesh import verification
    from idkmesh.activities import manifests

    async def describe(host, dispatch, candidate, remains, message):
        summary, paths = (
            DiffSummary(files=1, added=1, deleted=1, listed=()),
            _paths(host.artifacts, host.home.root),
        )
        about = {
            "work_unit": dispatch.work_unit,
            "run": dispatch.run,
            "worker": "instant",
            "base": dispatch.source.base,
        }
        return ResultManifest(**about, candidate=candidate, summary=summary, artifacts=(paths,))

    async def check_base(host, job):
        return Baseline()

    async def verify(host, job, *, verifier):
        return VerificationResult(
            verdict="passed", candidate=job.manifest.candidate.digest, verifier=verifier, summary=""
        )

    manifests.describe, verification.check_base, verification.verify = describe, check_base, verify
