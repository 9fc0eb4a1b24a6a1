"""What the fake GitHub refuses to a token that lacks a permission. `hub.denied` names the missing ones."""

import re

from tests.support.github_routes import Problem

_NEEDED = {
    "issues": r"(POST|PATCH|DELETE) .*/(issues|labels)\b",
    "pull_requests": r"(POST|PATCH) .*/pulls\b",
    "statuses": r"POST .*/statuses/",
    "contents": r"POST .*/git/refs",
    "checks": r"GET .*/check-runs",
    "actions": r"GET .*/actions/",
}
WRITING = ("issues", "pull_requests", "statuses", "contents")

# A pushed commit's workflows must equal those of a branch that exists.
_WORKFLOW_HOOK = """#!/bin/sh
read old new ref
workflows() { git rev-parse --quiet --verify "$1:.github/workflows"; }
for tip in $(git for-each-ref --format='%(objectname)' refs/heads); do
  [ "$(workflows "$tip")" = "$(workflows "$new")" ] && exit 0
done
[ -z "$(workflows "$new")" ]
"""


def require_permission(call):
    if any(re.match(_NEEDED[name], str(call)) for name in call.hub.denied & _NEEDED.keys()):
        kind = "integration" if call.login.endswith("[bot]") else "personal access token"
        raise Problem(403, f"Resource not accessible by {kind}")


def git_environment(call):
    """Refuse a push without write access. Returns the variables that make git guard the workflows."""
    if "contents" in call.hub.denied and "git-receive-pack" in (call.query.get("service"), call.path[-16:]):
        raise Problem(403, "Write access to repository not granted.")
    if "workflows" not in call.hub.denied:
        return {}
    (hooks := call.hub.folder / "hooks").mkdir(exist_ok=True)
    (hooks / "pre-receive").write_text(_WORKFLOW_HOOK)
    (hooks / "pre-receive").chmod(0o755)
    return {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": str(hooks)}


def in_githubs_words(reply):
    """Reword git's reply to a push that the hook declined."""
    if not (declined := re.search(rb"ng (\S+) pre-receive hook declined", reply)):
        return reply

    def packet(content):
        return b"%04x%s" % (len(content) + 4, content)

    why = b"refusing to allow a GitHub App to create or update workflow `.github/workflows/ci.yml` without `workflows` permission"  # noqa: E501
    report = packet(b"unpack ok\n") + packet(b"ng %s %s\n" % (declined[1], why)) + b"0000"
    return packet(b"\x01" + report) + b"0000"
