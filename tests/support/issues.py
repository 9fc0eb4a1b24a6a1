"""An installation with the fake GitHub and one repository there, of which no local checkout exists."""

from idkmesh.store import issues
from tests.support.github import FakeGitHub
from tests.support.mesh import CHECK, FIX, TASK, eventually

NAME = "octo/app"
LABEL = "idkmesh"


class ForgeScenario:
    """Drives issues through the fake GitHub.

    The repository starts like `mesh.repo`, with a failing check on value.txt.
    """

    def __init__(self, mesh):
        self.mesh, self.hub = mesh, FakeGitHub(mesh.folder / "github")
        self.repo = self.hub.create(NAME, {"value.txt": "wrong\n", "idkmesh.toml": CHECK})
        self.first_url = self.repo.html_url

    def configure(self, script=FIX, *tables, **keys):
        connection = self.hub.connection(**{"repositories": [NAME], "poll": 0.2} | keys)
        self.mesh.configure(connection, self.mesh.agent(script), *tables)

    def cli(self, *arguments, **options):
        return self.mesh.cli(*arguments, **{"cwd": self.mesh.folder} | options)

    def json(self, *arguments, **options):
        return self.mesh.json(*arguments, **{"cwd": self.mesh.folder} | options)

    def labelled(self, title=TASK, body=""):
        with self.hub.lock:
            issue = self.repo.open_issue(title, body)
            issue.label(LABEL)
        return issue

    def delegations(self, issue=None):
        with self.mesh.installation.ledger.database.reading() as connection:
            rows = [
                row
                for row in issues.followed(connection, "")
                if row.repository in (self.first_url, self.repo.html_url)
            ]
        return [self.mesh.get(row.id) for row in rows if issue is None or row.issue == issue.number]

    def status(self, issue):
        with self.hub.lock:
            ours = [each.body for each in issue.comments if each.body.startswith("<!-- idkmesh {")]
        return ours[-1] if ours else ""

    def wait(self, probe, issue=None, seconds=60):
        def diagnostics():
            events = [self.mesh.types(d.id) for d in self.delegations(issue)]
            return f"{events}\n{issue and self.status(issue)}\n{self.mesh.service_log()}"

        return eventually(probe, seconds, diagnostics)

    def says(self, issue, *phrases):
        """Wait until the status comment contains every phrase.

        Returns the issue's delegation, if it has one.
        """
        self.wait(lambda: all(phrase in self.status(issue) for phrase in phrases), issue)
        return next(reversed(self.delegations(issue)), None)

    def offers(self, issue, runs=1):
        """Waits until the candidate of that run is shown for a decision."""
        found = lambda: [d for d in self.delegations(issue) if len(d.runs) == runs and d.runs[-1].candidate]  # noqa: E731
        return self.says(issue, "waits for a decision", self.wait(found, issue)[-1].subject[:19])

    def approve(self, issue, runs=1):
        """Approve the offered candidate with a comment, and return the pull request."""
        issue.comment(f"/idkmesh approve --subject {self.offers(issue, runs).subject[:19]}")
        return self.repo.issues[self.says(issue, "idkmesh: approved").publication.pull_request.number]

    def passes(self, count=3):
        """Wait until the poller has listed the repository's issues `count` more times."""
        polls = lambda: sum(call.query.get("sort") == "updated" for call in list(self.hub.requests))  # noqa: E731
        wanted = polls() + count
        self.wait(lambda: polls() >= wanted)
