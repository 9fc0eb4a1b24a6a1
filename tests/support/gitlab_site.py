"""The fake GitLab, as the forge conformance suite uses it."""

from tests.support.fake_site import FakeSite


class GitLabSite(FakeSite):
    """A project in nested groups on the fake GitLab."""

    driver, name, reviews_name_commits = "gitlab", "group/team/app", False

    def next_second(self):
        # Only after a minute does a label or comment move the issue's `updated_at` again.
        self.hub.pass_time(61)

    def comment_on_pull(self, number, body):
        self.repo.merge_requests[number].comment(body)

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
