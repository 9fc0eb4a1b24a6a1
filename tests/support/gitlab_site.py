"""The fake GitLab, as the forge conformance suite uses it."""

from tests.support.forge_conformance import FILES, MAINTAINER, STRANGER, ForgeSite


class GitLabSite(ForgeSite):
    """A project in nested groups on the fake GitLab."""

    driver, name, reviews_name_commits = "gitlab", "group/team/app", False

    def __init__(self, hub):
        self.hub, self.bot, self.repo = hub, hub.login, hub.create(self.name, FILES)
        self.connection, self.push = hub.connection, self.repo.push

    def next_second(self):
        # Only after a minute does a label or comment move the issue's `updated_at` again.
        self.hub.pass_time(61)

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

    def comment_on_pull(self, number, body):
        self.repo.merge_requests[number].comment(body)

    def edit_comment(self, number, comment, body):
        next(each for each in self.repo.issues[number].comments if each.id == comment).edit(body)

    def comments(self, number):
        with self.hub.lock:
            return [each.body for each in self.repo.issues[number].comments]

    def approve(self, number):
        self.repo.merge_requests[number].approve()

    def request_changes(self, number, body, path, line, remark):
        self.repo.merge_requests[number].request_changes(body, lines=[(path, line, remark)])

    def set_status(self, commit, name, state, description=""):
        self.repo.set_status(commit, state.replace("failure", "failed"), name, description=description)

    def merge(self, number):
        self.repo.merge_requests[number].merge()

    def rename(self):
        self.repo.rename("elsewhere/renamed")
