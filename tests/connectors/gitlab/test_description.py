"""Checks the fake GitLab's routes and replies, and our requests, against GitLab's OpenAPI description.

IDKMESH_GITLAB_OPENAPI is the path of openapi_v2.yaml or openapi_v3.yaml, from doc/api/openapi in GitLab's repository.
The description marks no field as required or nullable, calls every field of unknown type a string, and often gives
a list as its one item. So this test checks names and allowed values, and checks only the other types.
"""

import os
import re
from pathlib import Path

import pytest

from idkmesh.domain.forge_items import CiResult
from tests.support.gitlab_routes import ROUTES

PATH = os.environ.get("IDKMESH_GITLAB_OPENAPI")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not PATH, reason="IDKMESH_GITLAB_OPENAPI is not set")]

# Older descriptions leave out these parts of the API.
_MAY_BE_ABSENT = re.compile(r"^/users?$|/notes|/labels$|/resource_(?:label|state)_events$")
_TYPES = {"integer": int, "number": (int, float), "boolean": bool, "array": list, "object": dict}


async def use_every_route(app, forge):
    tracker, issue, head = forge.tracker, app.open_issue("A task", "Words"), app.push("fix", {"a": "b"})
    issue.label("bug")
    await forge.missing_permissions(("report", "publish", "read_ci"))
    await tracker.access("maintainer")
    await tracker.create_label("new", "ededed", "A label")
    await tracker.add_labels(1, ["new"])
    await tracker.remove_label(1, "new")
    await tracker.open_issues("bug")
    overview = await tracker.write_comment((await tracker.recent())[0], [], None, "Hello")
    thread = await tracker.comments(overview)
    await tracker.write_comment(overview, thread, thread[0], "Edited")
    await forge.download_upload(forge.upload_url(app.upload("a.png", b"image")), 100)
    await forge.create_pull(forge.name, "fix", base="main", title="Fix", body="Closes #1", draft=True)
    await forge.describe_pull(1, "Closes #1, at last")
    await forge.retarget_pull(1, "main")
    await forge.open_pulls()
    await forge.pull_from(forge.name, "fix")
    await tracker.issue_text(1)
    request = app.merge_requests[1]
    request.request_changes("No", lines=[("a", 1, "Why?")])
    pipeline, child = (
        app.pipeline(request.merged_result(), "refs/merge-requests/1/merge"),
        app.pipeline(head, "fix", "parent_pipeline"),
    )
    pipeline.job("trigger", "failed", child=child)
    child.job("test", "failed")
    await forge.set_status(head, CiResult(name="ours", state="success", summary="Good"), forge.url)
    await forge.ci_details((await forge.ci_results(head))[0])
    await forge.close_pull(1)
    request.reopen()
    request.merge()
    for read in (forge.pull, forge.reviews, forge.pull_events, tracker.events):
        await read(1)


class Description:
    """An OpenAPI description, of version 2 or 3."""

    def __init__(self, path):
        import yaml

        self.whole = yaml.load(Path(path).read_text(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self.paths = {re.sub(r"\{\w+\}", "{}", path): each for path, each in self.whole["paths"].items()}

    def operation(self, method, template):
        return self.paths.get(re.sub(r"\{\w+\}", "{}", f"/api/v4{template}"), {}).get(method.lower())

    def resolved(self, schema):
        """The schema itself, out of any reference, request body or response that wraps it."""
        if "$ref" in schema:
            target = self.whole
            for part in schema["$ref"].split("/")[1:]:
                target = target[part]
            return self.resolved(target)
        inner = schema.get("schema") or next(
            iter([*schema.get("content", {}).values(), *schema.get("allOf", ())]), None
        )
        return self.resolved(inner) if inner else schema

    def faults_of_request(self, call, operation):
        listed = [self.resolved(each) if "$ref" in each else each for each in operation.get("parameters", ())]
        wrapped = next((each for each in listed if each["in"] == "body"), operation.get("requestBody", {}))
        body = self.resolved(wrapped)
        known = {each["name"]: self.resolved(each) for each in listed} | body.get("properties", {})
        sent = call.query | call.json
        yield from (f"lacks {name}" for name in body.get("required", ()) if name not in sent)
        for name, value in sent.items():
            if name not in known:
                yield f"takes no {name}"
            elif value not in known[name].get("enum", [value]):
                yield f"takes no {name} of {value}"
        yield from self.faults_of_value(call.json, body, "request")

    def faults_of_value(self, value, schema, place):
        schema = self.resolved(schema)
        if value is not None and not isinstance(value, _TYPES.get(schema.get("type"), object)):
            yield f"{place} is not of the type {schema['type']}"
        elif isinstance(value, dict) and "properties" in schema:
            for name, inner in value.items():
                if name in schema["properties"]:
                    yield from self.faults_of_value(inner, schema["properties"][name], f"{place}.{name}")
                else:
                    yield f"{place} has no field {name}"

    def faults_of_reply(self, call, operation):
        success = next(each for status, each in operation["responses"].items() if status.startswith("2"))
        schema = self.resolved(success)
        for item in call.reply if isinstance(call.reply, list) else [call.reply]:
            yield from self.faults_of_value(item, schema.get("items", schema), "reply")


async def test_the_fake_and_the_driver_keep_to_the_description(hub, app, forge):
    await use_every_route(app, forge)
    routes = {(method, template) for method, _, template, _ in ROUTES}
    assert {(call.method, call.template) for call in hub.requests if call.status < 300} == routes

    description, faults = Description(PATH), set()
    absent = {each for each in routes if not description.operation(*each)}
    print(f"\nChecked {len(routes - absent)} of {len(routes)} routes. Not described: {sorted(absent)}")
    assert [each for each in absent if not _MAY_BE_ABSENT.search(each[1])] == []
    for call in hub.requests:
        if operation := description.operation(call.method, call.template):
            found = (
                *description.faults_of_request(call, operation),
                *description.faults_of_reply(call, operation),
            )
            faults |= {f"{call.method} {call.template}: {fault}" for fault in found}
    assert sorted(faults) == []
