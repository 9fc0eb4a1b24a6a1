"""Checks the fake GitHub's replies, and our requests, against the API schemas that GitHub publishes on npm."""

import json
import subprocess
import tarfile

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from idkmesh.connectors.forge.errors import Rejected, Unavailable
from idkmesh.connectors.github.tracker import ISSUE_TEXT
from idkmesh.domain.forge_items import CiResult
from tests.support.github_routes import ROUTES

pytestmark = pytest.mark.long


def published(folder, package, member):
    name = subprocess.run(["npm", "pack", "--silent", package], cwd=folder, capture_output=True, check=True)
    with tarfile.open(folder / name.stdout.decode().strip()) as archive:
        return archive.extractfile(f"package/{member}").read().decode()


def as_json_schema(part):
    """Convert OpenAPI 3.0's `nullable`, which JSON Schema does not have."""
    if isinstance(part, list):
        return list(map(as_json_schema, part))
    if not isinstance(part, dict):
        return part
    plain = {key: as_json_schema(value) for key, value in part.items()}
    return {"anyOf": [plain, {"type": "null"}]} if part.get("nullable") is True else plain


async def use_every_call(hub, app, repo, connect):
    made, head = app.open_issue("A task", "Words"), app.push("fix", {"a": "b"})
    made.label("bug")
    made.edit(title="The task")
    await repo.client.login()
    await repo.client.get(f"/repos/{repo.name}")
    await repo.tracker.create_label("new", "ededed", "A label")
    await repo.tracker.add_labels(1, ["new", "newer"])
    await repo.tracker.remove_label(1, "new")
    issue = await repo.tracker.write_comment(await repo.tracker.issue(1), [], None, "Hello")
    made.comment("Hello again")
    thread = await repo.tracker.comments(await repo.tracker.issue(1))
    await repo.tracker.write_comment(issue, thread, thread[0], "Edited")
    await repo.create_branch("pin", head)
    await repo.set_status(head, CiResult(name="ci", state="success", summary="Good"), repo.url)
    fields = {
        "repository": "Octo/app",
        "branch": "fix",
        "base": "main",
        "title": "Fix",
        "body": "Closes #1",
        "draft": True,
    }
    await repo.create_pull(**fields)
    with pytest.raises(Unavailable, match="does not list"):
        await repo.create_pull(**fields)
    with pytest.raises(Rejected):
        await repo.tracker.issue(99)
    await repo.describe_pull(2, "Closes #1, at last")
    await repo.retarget_pull(2, "main")
    app.issues[2].review("CHANGES_REQUESTED", "No", lines=[("a", 1, "Why?")])
    app.check_run(head, "failure", annotations=[("a", 1, "Wrong")], log="Boom")
    await repo.ci_details((await repo.ci_results(head))[-1])
    repo.client.unsupported["octo/app checks"] = float("inf")
    await repo.ci_results(head)
    await repo.client.get("/users/maintainer")
    await repo.client.text("POST", "/markdown", {"text": "![](a)", "mode": "gfm", "context": repo.name})
    app.issues[2].merge()
    for read in (repo.pull, repo.reviews, repo.line_comments, repo.tracker.events):
        await read(2)
    for read in (repo.statuses, repo.ci_results):
        await read(head)
    for reading in (
        repo.tracker.recent(),
        repo.tracker.labels(),
        repo.tracker.events(1),
        repo.tracker.issue_text(1),
        repo.pull_from("Octo/app", "fix"),
    ):
        await reading
    await repo.tracker.access("maintainer")
    await repo.client.write("POST", f"/repos/{repo.name}/issues", {"title": "Another"})
    await repo.client.write("PATCH", f"/repos/{repo.name}/issues/3", {"state": "closed"})
    key = rsa.generate_private_key(65537, 2048)
    hub.token_file.write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    hub.app_key, registry = key.public_key(), connect(app_id=hub.app_id, repositories=["octo/app"])
    await registry.drivers["github"].forge(registry.host, "octo/app").tracker.recent()
    await registry.drivers["github"].forge(registry.host, "").client.login()
    hub.requests = [call for call in hub.requests if call.template]


async def test_every_reply_and_request_fits_the_rest_description(hub, app, repo, connect, tmp_path):
    from jsonschema import Draft4Validator

    text = published(tmp_path, "@octokit/openapi@24.0.0", "generated/api.github.com.json")
    spec = as_json_schema(json.loads(text))
    await use_every_call(hub, app, repo, connect)
    assert {(call.method, call.template) for call in hub.requests} == {(r[0], r[2]) for r in ROUTES}

    def resolved(part):
        return (
            spec["components"][part["$ref"].split("/")[2]][part["$ref"].split("/")[3]]
            if "$ref" in part
            else part
        )

    def faults(described, value):
        schema = resolved(described)["content"]["application/json"]["schema"]
        validator = Draft4Validator(schema | {"components": spec["components"]})
        return [
            f"{list(error.absolute_path)}: {error.message[-200:]}" for error in validator.iter_errors(value)
        ]

    for call in (call for call in hub.requests if call.template != "/graphql" and call.status != 304):
        operation = spec["paths"][call.template][call.method.lower()]
        described = operation["responses"][str(call.status)]
        assert call.reply is None or faults(described, call.reply) == [], str(call)
        assert call.query.keys() <= {resolved(each)["name"] for each in operation.get("parameters", ())}
        assert not call.body or faults(operation["requestBody"], call.json) == [], str(call)


async def test_our_query_and_its_answer_fit_the_graphql_schema(hub, app, repo, tmp_path):
    from graphql import build_schema, graphql_sync

    schema = build_schema(
        published(tmp_path, "@octokit/graphql-schema@16.0.0", "schema.graphql"), assume_valid=True
    )
    app.open_issue("A task").edit(title="The task", body="Words")
    app.push("fix", {"a": "b"})
    app.open_pull("fix", body="Closes #1")
    await repo.tracker.issue_text(1)
    call = hub.requests[-1]
    result = graphql_sync(
        schema,
        ISSUE_TEXT,
        call.reply["data"],
        variable_values=call.json["variables"],
        type_resolver=lambda *_: "RenamedTitleEvent",
    )
    assert (result.errors, result.data) == (None, call.reply["data"])
