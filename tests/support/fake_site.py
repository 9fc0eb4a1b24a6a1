"""What the fake GitHub and the fake GitLab do alike for the forge conformance suite."""

from tests.support.forge_conformance import FILES, MAINTAINER, STRANGER, ForgeSite


class FakeSite(ForgeSite):
    """A repository on a fake forge, and its issues. A subclass adds pull requests and the forge's clock."""

    def __init__(self, hub):
        self.hub, self.bot, self.repo = hub, hub.login, hub.create(self.name, FILES)
        self.connection, self.push = hub.connection, self.repo.push

    def open_issue(self, title, body="", by=STRANGER):
        return self.repo.open_issue(title, body, by).number

    def edit_issue(self, number, **title_or_body):
        self.repo.issues[number].edit(**title_or_body)

    def close_issue(self, number):
        self.repo.issues[number].close()

    def label(self, number, name):
        self.repo.issues[number].label(name)

    def comment(self, number, body, by=MAINTAINER):
        return self.repo.issues[number].comment(body, by).id

    def edit_comment(self, number, comment, body):
        next(each for each in self.repo.issues[number].comments if each.id == comment).edit(body)

    def comments(self, number):
        with self.hub.lock:
            return [each.body for each in self.repo.issues[number].comments]
