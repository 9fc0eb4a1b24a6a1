from datetime import timedelta
from itertools import product

import pytest

from idkmesh.domain.errors import Refused
from idkmesh.domain.operator import ServiceSettings
from idkmesh.service.auth import access
from idkmesh.web import api, tower
from idkmesh.web.origin_checks import check_host, check_origin
from tests.support.mesh import toml_table
from tests.support.web import address, client, dev_server, link, problem, program, routes, visitor


def test_every_route_wants_its_own_kind_of_credential(shared_mesh):
    nobody, with_token, with_cookie = client(shared_mesh), program(shared_mesh), visitor(shared_mesh)
    assert len(list(routes(api.ROUTERS))) > 15 and len(list(routes(tower.ROUTERS))) > 15
    for method, path in routes(api.ROUTERS):
        for caller in (nobody, with_cookie):
            assert problem(caller.request(method, address(shared_mesh) + path, content="{")) == (
                401,
                "authentication_error",
            ), path
    for method, path in routes(tower.ROUTERS):
        for caller, root in product((nobody, with_token), ("", with_cookie.root)):
            response = caller.request(method, root + path, headers={"Origin": address(shared_mesh)})
            assert response.status_code == 401 and "idkmesh open" in response.text, path


def test_what_a_server_on_another_port_receives_opens_no_page(shared_mesh):
    browser = visitor(shared_mesh)
    with dev_server(headers=[("Set-Cookie", "idkmesh-browser=x; Path=/sign-in")]) as (other, received):
        for path in ("/", "/sign-in", "/s/", "/s/0/", "/delegations"):
            browser.get(other + path)
    [session_cookie] = (cookie for cookie in browser.cookies.jar if cookie.path == f"{browser.root}/")
    assert session_cookie.name not in str(received) and session_cookie.value not in str(received)
    cookies = "; ".join(headers["cookie"] for headers in received if "cookie" in headers)
    replay = client(shared_mesh, headers={"Cookie": cookies, "Origin": address(shared_mesh)})
    for (method, path), root in product(routes(tower.ROUTERS), ("", browser.root)):
        refused = replay.request(method, root + path)
        assert refused.status_code == 401 and browser.root not in f"{refused.text}{refused.headers}"
    inbox = browser.get("/")
    assert inbox.status_code == 200 and inbox.headers["referrer-policy"] == "same-origin"


def test_signing_out_ends_every_session_of_that_browser(shared_mesh):
    browser = visitor(shared_mesh)
    second = browser.post(link(shared_mesh)).url
    assert browser.root not in second.path and browser.get("/").status_code == 200
    browser.post(second.join("sign-out"))
    assert browser.get("/").status_code == 401


def test_a_token_with_no_role_reads_and_does_nothing_else(shared_mesh):
    shared_mesh.configure(shared_mesh.agent("true"))
    reader = program(shared_mesh)
    assert reader.get("/v1/connections").json()[0]["name"] == "small"
    assert problem(reader.get("/v1/delegations?search=%00")) == (400, "configuration_error")
    for path in ("delegations", "routes/resolve", "work-units/preview", "connections/small/probe"):
        assert problem(reader.post(f"/v1/{path}", json={"title": "Work"})) == (403, "authorization_error")
    browser = client(shared_mesh, headers={"Origin": address(shared_mesh)}, follow_redirects=True)
    inbox = browser.post(reader.post("/v1/sign-in-links").json()["url"])
    assert reader.name in inbox.text
    for path in ("new", "connections", "connections/small"):
        assert browser.post(inbox.url.join(path), data={"text": "Work", "on": "false"}).status_code == 403


def test_a_link_works_once_and_briefly(shared_mesh, monkeypatch):
    url = shared_mesh.json("open")["url"]
    for preview in ({}, {"Sec-Fetch-Dest": "document", "Sec-Purpose": "prefetch"}):
        asked = client(shared_mesh).get(url, headers=preview)
        assert "Sign in as owner" in asked.text and not asked.cookies
    assert client(shared_mesh).post(url, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    first = client(shared_mesh).post(url, headers={"Origin": address(shared_mesh)})
    assert first.status_code == 303 and {"httponly", "samesite=lax"} <= set(
        first.headers.get_list("set-cookie")[0].lower().split("; ")
    )
    assert client(shared_mesh).get(url).status_code == 401
    monkeypatch.setattr(access, "LINK_LIFE", timedelta())
    assert client(shared_mesh).get(link(shared_mesh)).status_code == 401


def test_revoking_and_signing_out_end_sessions_at_once(shared_mesh):
    token = program(shared_mesh, "reviewer")
    teammate, owner, other = visitor(shared_mesh, token.name), visitor(shared_mesh), visitor(shared_mesh)
    access.revoke_token(shared_mesh.installation.home, token.name)
    assert (token.get("/v1/me").status_code, teammate.get("/").status_code) == (401, 401)
    copied = client(shared_mesh, cookies=dict(owner.cookies))
    assert copied.get(f"{owner.root}/").status_code == 200
    owner.post("/sign-out")
    assert (copied.get(f"{owner.root}/").status_code, other.get("/").status_code) == (401, 200)
    shared_mesh.cli("open", "--sign-out")
    assert other.get("/").status_code == 401


def test_foreign_origins_and_host_names_are_refused_except_on_worker_routes(shared_mesh):
    token, browser, foreign = program(shared_mesh), visitor(shared_mesh), {"Host": "mesh.example.invalid"}
    assert problem(token.get("/v1/me", headers=foreign)) == (403, "authorization_error")
    assert browser.get("/", headers=foreign).status_code == 403
    assert browser.post("/sign-out", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert "frame-ancestors 'none'" in browser.get("/").headers["content-security-policy"]
    assert "tokens add" in token.get("/worker/v1/dispatches", headers=foreign).json()["detail"]
    shared_mesh.configure(toml_table("service", web_url="https://mesh.example.invalid"))
    assert token.get("/v1/me", headers=foreign).status_code == 200
    path = link(shared_mesh).removeprefix("https://mesh.example.invalid")
    same_origin = foreign | {"Origin": "https://mesh.example.invalid"}
    assert "Secure" in client(shared_mesh).post(path, headers=same_origin).headers["set-cookie"]


@pytest.mark.parametrize("host", ["localhost:1", "LOCALHOST", "127.0.0.1:8", "[::1]:8", "192.0.2.1:8"])
def test_the_services_own_host_names_pass(host):
    check_host(host, "192.0.2.1", ServiceSettings(web_host="0.0.0.0"))


@pytest.mark.parametrize(
    "host", ["", "[", "192.0.2.2", "localhost.example.invalid", "a@localhost", "localhost/a", "localhost#a"]
)
def test_other_host_names_are_refused(host):
    with pytest.raises(Refused):
        check_host(host, "192.0.2.1", ServiceSettings())


@pytest.mark.parametrize(
    ("method", "headers", "by_cookie", "passes"),
    [
        ("POST", {"sec-fetch-site": "same-origin"}, True, True),
        ("POST", {"origin": "http://localhost:1"}, True, True),
        ("POST", {}, False, True),
        ("POST", {}, True, False),
        ("POST", {"origin": "null"}, True, False),
        ("POST", {"origin": "http://localhost:2"}, False, False),
        ("POST", {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}, True, False),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, True, True),
        ("GET", {"sec-fetch-site": "same-site", "sec-fetch-dest": "script"}, True, False),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, True, False),
    ],
)
def test_only_our_own_pages_and_programs_may_act(method, headers, by_cookie, passes):
    try:
        check_origin(method, headers | {"host": "localhost:1"}, by_cookie=by_cookie)
    except Refused:
        assert not passes
    else:
        assert passes
