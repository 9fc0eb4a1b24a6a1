"""Delegations in the states that need a forge, built from events and stored without a service."""

from idkmesh.domain import events as e
from idkmesh.domain import forge_events as n
from idkmesh.domain.codes import Action, Verdict
from idkmesh.domain.hosted import Hosted, Merge, Publication, PullRequest
from idkmesh.domain.reducer import Journal
from idkmesh.domain.signed import Signed
from idkmesh.policy.authority import FORGE_KEY
from idkmesh.policy.lifecycle import pull_requests
from idkmesh.service.installation import Installation
from idkmesh.store.home import Home
from tests.support.lifecycle import DIGEST, NOW, DelegationDriver, created

REPOSITORY = "https://github.test/acme/shop"
ON_GITHUB = {"repository": REPOSITORY, "branch": "main", "hosted": Hosted(connection="gh", name="acme/shop")}


def begun(issue=None, source=None, **options):
    process, first = DelegationDriver(), created(**options)
    work = first.request.work
    work = work.model_copy(update={"issue": issue, "source": work.source.model_copy(update=source or {})})
    request = first.request.model_copy(update={"work": work})
    start = first.start.message.model_copy(update={"request": request.fingerprint()})
    first = e.Created(request=request, start=first.start.model_copy(update={"message": start}))
    process.journal = Journal.begin(first, NOW)
    process.d = process.journal.delegation
    return process


def verified(**facts):
    process = begun(**facts)
    process.attempt(Verdict.PASSED)
    return process


def published(*, approved):
    process = verified(issue=7, source=ON_GITHUB)
    head = process.d.candidate_run.candidate.commit
    pull = PullRequest(
        repository="acme/shop",
        number=8,
        head_sha=head,
        url=f"{REPOSITORY}/pull/8",
        branch="idkmesh/task",
        head_repository="acme/shop",
    )
    process.journal.add(
        e.Published(publication=Publication(pull_request=pull, candidate=head, verdict=Verdict.PASSED))
    )
    if approved:
        approve(process)
    return process


def approve(process):
    process.decide(Action.APPROVE)
    process.journal.add(
        e.BranchCreated(branch="idkmesh/task", commit=process.d.candidate_run.candidate.commit)
    )


def apply_event(process, fact):
    message = Signed[n.ForgeMessage](
        message=n.ForgeMessage(delegation="task", fact=fact), key="", nonce="news", signature=""
    )
    pull_requests.apply_forge_event(process.journal, message, FORGE_KEY, DIGEST)


def merge(process, head=None):
    head = head or process.d.publication.pull_request.head_sha
    apply_event(
        process, n.Merged(merge=Merge(by="github:maintainer", branch="main", head=head, commit="c" * 40))
    )


def stored(process, root):
    """An installation in the folder `root` whose ledger holds the delegation, with a small diff."""
    (patch := root.parent / "patch").write_text("diff --git a/v b/v\n--- a/v\n+++ b/v\n@@ -1 +1 @@\n-a\n+b\n")
    installation = Installation(Home(root))
    diff = installation.artifacts.attest(patch, kind="diff", producer="test", revision="0" * 40)
    first, *rest = process.journal.events
    installation.ledger.create("key", first)
    with installation.ledger.transaction("task") as change:
        for event in rest:
            if isinstance(event, e.ResultNormalized):
                manifest = event.manifest.model_copy(update={"artifacts": (diff,)})
                event = event.model_copy(update={"manifest": manifest})
            change.add(event)
    return installation
