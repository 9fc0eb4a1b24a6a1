import base64
import tomllib

import pytest

from idkmesh.execution.proxy.host_settings import host_settings
from idkmesh.execution.proxy.settings import authorization_for, basic
from idkmesh.execution.proxy.urls import Origin

SECRET = "s3cr3t"
INDEX = Origin("https", "index.test", 443)
BASIC = basic("me", SECRET)


def settings_of(home, files, environ):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    return host_settings(environ, home, etc=home / "etc")


URL = f"https://me:{SECRET}@index.test/r"
NPM_PASSWORD = base64.b64encode(SECRET.encode()).decode()
CASES = {
    "pip.conf": (
        {"etc/pip.conf": f"[global]\nextra-index-url =\n  https://other.test\n  {URL}/simple\n"},
        {},
        BASIC,
    ),
    "pip variable": ({}, {"PIP_INDEX_URL": f"{URL}/simple/"}, BASIC),
    "odd password": (
        {},
        {"PIP_INDEX_URL": f"https://me:a,@%2F{SECRET}@index.test/r"},
        basic("me", f"a,@/{SECRET}"),
    ),
    "uv.toml": (
        {".config/uv/uv.toml": f'publish-token = "{SECRET}"\n[[index]]\nurl = "{URL}/simple"\n'},
        {},
        BASIC,
    ),
    "uv named index": (
        {},
        {
            "UV_INDEX": "a-b=https://index.test/r",
            "UV_INDEX_A_B_USERNAME": "me",
            "UV_INDEX_A_B_PASSWORD": SECRET,
        },
        BASIC,
    ),
    "npm token": (
        {".npmrc": "; note\n@us:registry=https://index.test/r/\n//index.test/r/:_authToken=${T}\n"},
        {"T": SECRET},
        f"Bearer {SECRET}",
    ),
    "npm password": (
        {".npmrc": f'//index.test/r/:username=me\n//index.test/r/:_password="{NPM_PASSWORD}"\n'},
        {"NPM_CONFIG_REGISTRY": "https://index.test/r/"},
        BASIC,
    ),
    "cargo": (
        {
            ".cargo/config.toml": '[registries.our-own]\nindex = "sparse+https://index.test/r/index/"\n',
            ".cargo/credentials.toml": f'[registries.our-own]\ntoken = "{SECRET}"\n',
        },
        {},
        SECRET,
    ),
    "yarn": (
        {
            ".yarnrc.yml": 'npmScopes:\n  us:\n    npmRegistryServer: https://index.test/r\n    npmAuthToken: "${T}"\n'
        },
        {"T": SECRET},
        f"Bearer {SECRET}",
    ),
    "go": ({".config/go/env": f"GOPROXY=https://other.test,{URL}|direct\n"}, {}, BASIC),
}


@pytest.mark.parametrize(("files", "environ", "authorization"), CASES.values(), ids=CASES)
def test_the_sandbox_gets_the_index_and_the_proxy_gets_its_credential(
    tmp_path, files, environ, authorization
):
    settings = settings_of(tmp_path, files, environ)
    inside = str([settings.env, settings.files, settings.read])
    assert settings.problems == []
    assert "https://index.test/r" in inside
    assert SECRET not in inside + repr(settings) + repr(settings.credentials)
    assert authorization_for(settings.credentials, INDEX, "GET", "/r/@us%2fpackage") == authorization


def test_netrc_is_used_for_index_hosts_only(tmp_path):
    (tmp_path / ".netrc").write_text(
        f"machine index.test login me password {SECRET}\nmachine code.test login a password b"
    )
    settings = settings_of(tmp_path, {}, {"PIP_INDEX_URL": "https://index.test/simple"})
    assert [(found.origin, found.authorization) for found in settings.credentials] == [(INDEX, BASIC)]


@pytest.mark.parametrize(
    ("origin", "method", "target"),
    [
        (INDEX, "PUT", "/r/package"),
        (INDEX, "GET", "/rest/keys"),
        (INDEX, "GET", "/r/%2e%2e/keys"),
        (INDEX, "GET", "/r/%252e%252e/keys"),
        (INDEX, "GET", "/r/..;/keys"),
        (INDEX, "GET", "/keys?x.whl"),
        (INDEX, "GET", "/keys#x.whl"),
        (INDEX, "GET", "/r/-/npm/v1/tokens"),
        (Origin("http", "index.test", 443), "GET", "/r/package"),
        (Origin("https", "index.test", 8443), "GET", "/r/package"),
    ],
)
def test_nothing_but_a_package_read_gets_the_credential(tmp_path, origin, method, target):
    credentials = settings_of(tmp_path, {}, {"PIP_INDEX_URL": f"{URL}/simple"}).credentials
    assert authorization_for(credentials, origin, method, target) is None


def test_the_environment_outranks_files_and_local_indexes_become_readable(tmp_path):
    conf = "[global]\nindex-url = https://old.test\nfind-links = /srv/wheels\ncert = /srv/ca.pem\n"
    settings = settings_of(
        tmp_path, {".config/pip/pip.conf": conf}, {"PIP_INDEX_URL": "file:///srv/x/simple"}
    )
    assert settings.env["PIP_INDEX_URL"] == "file:///srv/x/simple"
    assert {"/srv/wheels", "/srv/ca.pem", "/srv/x/simple", "/srv/x/files"} <= set(settings.read)


def test_cargos_source_replacement_is_carried_over(tmp_path):
    config = '[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+https://index.test/"\n'
    settings = settings_of(tmp_path, {".cargo/config.toml": config + '[env]\nKEY = "x"\n'}, {})
    assert tomllib.loads(settings.files[".cargo/config.toml"]) == tomllib.loads(config)


def test_an_address_too_broken_to_clean_is_left_out(tmp_path):
    settings = settings_of(
        tmp_path, {}, {"PIP_INDEX_URL": f"https://me:12/{SECRET}@index.test", "GOPROXY": "off"}
    )
    assert settings.env == {"GOPROXY": "off"}
    assert settings.problems == ["a setting in PIP_INDEX_URL is not valid. Fix it."]
