"""Drives the pure lifecycle rules directly, with no Temporal, ledger or agent."""

from datetime import UTC, datetime

from idkmesh.domain import observation as o
from idkmesh.domain.candidate import CandidateReference, DiffSummary, ResultManifest
from idkmesh.domain.codes import Role, Verdict
from idkmesh.domain.connection import ConnectionProfile, Families
from idkmesh.domain.events import Created
from idkmesh.domain.evidence import VerificationResult
from idkmesh.domain.jobs import Discovery
from idkmesh.domain.model import digest_of
from idkmesh.domain.operator import Ceilings
from idkmesh.domain.project import ProjectPolicy
from idkmesh.domain.reducer import Journal
from idkmesh.domain.request import Request
from idkmesh.domain.signed import Decision, Signed, Start
from idkmesh.domain.work import Source, WorkUnit
from idkmesh.policy.admission import AdmissionContext
from idkmesh.policy.authority import Principal
from idkmesh.policy.lifecycle import before_run, decisions, lease, results

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DIGEST = digest_of(b"")
PERSON = Principal("owner", frozenset({Role.DISPATCHER, Role.REVIEWER}))


def profile(name, family=None, **fields):
    family = family or name
    families = Families(provider=family, model=family, agent=family, execution="local")
    return ConnectionProfile(
        **{"name": name, "driver": "command", "revision": DIGEST, "kind": "agent", "families": families}
        | fields
    )


def bundle(name):
    digest = digest_of(name.encode())
    return CandidateReference(
        commit=digest[-40:], tree=digest[-40:], digest=digest, locator=f"artifact:{digest}"
    )


def created(name="task", title="Fix the value", policy=None, **options):
    work = WorkUnit(title=title, source=Source(repository="/project", project="project", base="0" * 40))
    request = Request(work=work, policy=ProjectPolicy.model_validate(policy or {}), **options)
    start = Start(delegation=name, request=request.fingerprint())
    return Created(request=request, start=Signed[Start](message=start, key="", nonce="nonce", signature=""))


class DelegationDriver:
    """One delegation in memory, with a method for each step that a test can take it through."""

    def __init__(self, *connections, **request):
        self.connections = connections or (profile("small"),)
        self.journal = Journal.begin(created(**request), NOW)
        self.d = self.journal.delegation

    def admission_context(self, **observed):
        return before_run.admission_context_of(self.d, Ceilings(), AdmissionContext(**observed))

    def admit(self, **observed):
        before_run.route(self.journal, Ceilings(), PERSON)
        before_run.admit(self.journal, self.connections, self.admission_context(**observed))

    def report(self, observation, **remains):
        run = self.d.runs[-1]
        report = o.Report(
            delegation=self.d.id, run=run.id, token=run.token, news=observation, remains=o.Remains(**remains)
        )
        lease.accept(self.journal, report, self.connections)

    def start(self, **observed):
        self.admit(**observed)
        before_run.dispatch(self.journal, DIGEST, ())
        self.report(o.Found(handle="handle"))

    def fail(self, code, work=None, **details):
        self.start()
        self.report(o.Failed(code=code, detail="It went wrong", **details), work=work)

    def discover(self, run=None, path="value.txt"):
        run = run or self.d.runs[-1].id
        summary = DiffSummary(files=1, added=1, deleted=0, listed=[{"path": path, "status": "modified"}])
        manifest = ResultManifest(
            work_unit=DIGEST,
            run=run,
            worker="small",
            base="0" * 40,
            candidate=bundle(run),
            summary=summary,
            artifacts=(),
        )
        results.record_discovery(
            self.journal, Discovery(delegation=self.d.id, run=run, manifest=manifest), self.connections
        )

    def judge(self, verdict, candidate=None, **fields):
        results.request_verification(self.journal, Ceilings(), ["value.txt"])
        retryable = verdict == Verdict.FAILED
        result = VerificationResult(
            verdict=verdict,
            candidate=candidate or self.d.subject,
            verifier="verifier",
            summary="Judged",
            retryable=retryable,
            **fields,
        )
        results.record_verification(self.journal, result, self.connections)

    def present(self):
        results.present(self.journal, self.connections, self.admission_context())

    def attempt(self, verdict, **fields):
        self.start()
        self.report(o.Completed(evidence="exit code 0"))
        self.discover()
        self.judge(verdict, **fields)
        self.present()

    def signal(self, action, **fields):
        decision = Decision(
            delegation=self.d.id, action=action, subject=self.d.subject, evidence=self.d.evidence, **fields
        )
        return Signed[Decision](message=decision, key="", nonce=f"{self.d.seq}-{action}", signature="")

    def deliver(self, signal, signer=PERSON):
        decisions.decide(
            self.journal, signal, signer, decisions.DecisionAttachments(instruction=DIGEST), self.connections
        )

    def decide(self, action, signer=PERSON, **fields):
        self.deliver(self.signal(action, **fields), signer)

    @property
    def path(self):
        return [(run.connection, run.tier) for run in self.d.runs]
