import shutil
import socket
import sys
import venv
from pathlib import Path

import pytest

from idkmesh.domain.errors import IdkmeshError
from idkmesh.execution.sandbox import Service, paths_needed_by_program, short_socket_path

CANARY = "canary-7f3a"
MISE = shutil.which("mise")


def write(path, text=CANARY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, body="echo works"):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", ":".join([*map(str, folders), "/usr/bin", "/bin"]))


async def leaks(box, folder, **options):
    """The files beneath `folder` in which the command can read the canary."""
    return (await box.output(f"grep -rl {CANARY} {folder} 2>/dev/null; true", **options)).split()


async def test_only_the_launchs_folders_can_be_written(box, tmp_path):
    shown = write(tmp_path / "shown/file").parent
    places = f"/ /usr /etc /dev /idkmesh {shown} /tmp /var/tmp /dev/shm $HOME $PWD"
    written = await box.output(f"for d in {places}; do touch $d/x 2>/dev/null && echo $d; done", read=[shown])
    assert written.split() == ["/tmp", "/var/tmp", "/dev/shm", "/idkmesh/home", "/idkmesh/checkout"]


async def test_the_command_is_not_root_and_sees_no_system_secret_or_other_process(box):
    report = await box.output(
        "id -un; grep CapEff /proc/self/status; ls -d /etc/shadow /etc/ssh /etc/ssl/private /run 2>/dev/null;"
        "test -w /proc/sys/kernel/core_pattern && echo writable; echo /proc/[0-9]*"
    )
    assert report.split()[:3] == ["idkmesh", "CapEff:", "0" * 16]
    assert all(word.startswith("/proc/") for word in report.split()[3:])
    assert len(report.split()[3:]) == 2


async def test_the_input_file_cannot_be_changed(box, tmp_path):
    task = write(tmp_path / "task")
    await box.run("echo changed > /proc/self/fd/0", stdin=task)
    assert task.read_text() == CANARY


async def test_toolchains_under_the_home_work_and_credentials_beside_them_do_not_show(
    box, user_home, monkeypatch
):
    home = user_home
    program(
        home / ".pyenv/shims/python3", 'exec "$PYENV_ROOT/versions/$(cat $PYENV_ROOT/version)/bin/python3"'
    )
    write(home / ".pyenv/version", "3.99")
    program(home / ".pyenv/versions/3.99/bin/python3", "echo pyenv")
    node = home / ".nvm/versions/node/v22"
    program(node / "lib/node_modules/npm/bin/npm-cli", 'cat "$(dirname "$(readlink -f "$0")")/../name"')
    write(node / "lib/node_modules/npm/name", "nvm\n")
    link(node / "bin/npm", "../lib/node_modules/npm/bin/npm-cli")
    program(home / ".cargo/bin/rustup", 'exec "$RUSTUP_HOME/toolchains/stable/bin/cargo"')
    link(home / ".cargo/bin/cargo", "rustup")
    program(home / ".rustup/toolchains/stable/bin/cargo", "echo rustup")
    program(home / ".local/bin/uv", "exec python3.98")
    program(home / ".local/share/uv/python/cpython-3.98/bin/python3.98", 'cat "${0%/*}/../lib/name"')
    write(home / ".local/share/uv/python/cpython-3.98/lib/name", "uv\n")
    program(home / "sdk/go/bin/go", 'cat "${0%/*}/../pkg/tool/name"')
    write(home / "sdk/go/pkg/tool/name", "go\n")
    program(home / "conda/envs/work/bin/R", 'cat "${0%/*}/../ssl/name"')
    write(home / "conda/envs/work/ssl/name", "conda\n")
    (home / "conda/condabin").mkdir()
    for secret in (
        ".ssh/id_ed25519", ".npmrc", "notes.txt", ".cargo/credentials.toml", ".pyenv/versions/3.99/pip.conf",
        ".nvm/versions/node/v22/etc/npmrc", ".local/bin/.env", ".local/share/keyrings/login",
        "conda/conda-meta/state", "conda/envs/work/conda-meta/state", "conda/envs/work/pip.conf",
        "conda/envs/other/file", "conda/.condarc",
    ):  # fmt: skip
        write(home / secret)
    link(home / ".local/bin/key", home / ".ssh/id_ed25519")
    folders = (
        ".pyenv/shims",
        ".cargo/bin",
        ".local/bin",
        "sdk/go/bin",
        "conda/envs/work/bin",
        "conda/condabin",
    )
    on_path(monkeypatch, node / "bin", *(home / folder for folder in folders))

    ran = await box.output("python3 && npm && cargo && uv && go && R")
    assert ran.split() == ["pyenv", "nvm", "rustup", "uv", "go", "conda"]
    assert await leaks(box, home) == []


async def test_with_the_home_itself_on_path_only_its_programs_show(box, user_home, monkeypatch, tmp_path):
    program(user_home / "tool")
    program(user_home / "bin/other")
    for secret in ("notes.txt", "lib/notes.txt", "share/notes.txt", "bin/token", "../beside"):
        write(user_home / secret)
    on_path(monkeypatch, user_home, user_home / "bin", tmp_path, ".", "")
    assert (await box.output("tool && other")).split() == ["works", "works"]
    assert await leaks(box, tmp_path) == []


def virtualenv(root, name, code="print('works')"):
    """A virtualenv with one program, which needs one package there."""
    venv.create(root, symlinks=True)
    write(next(root.glob("lib/*/site-packages")) / f"{name}_code.py", code)
    write(root / "bin" / name, f"#!{root}/bin/python\nimport {name}_code\n").chmod(0o755)
    return root / "bin" / name


@pytest.fixture
def crowded_home(user_home, monkeypatch):
    """A home whose PATH holds private scripts, other projects, and tools installed in the usual ways."""
    home, local = user_home, user_home / ".local"
    for private in ("bin/backup", "bin/test", "bin/npm", ".local/bin/vpn", "work/shop/bin/deploy"):
        program(home / private, f"echo {CANARY}").chmod(0o700)
    for private in (
        ".local/lib/notes/db", ".local/lib/node_modules/private/index.js", ".local/share/app/token",
        "work/shop/lib/source.rb", "work/shop/share/data", "work/shop/pkg/tool/main.go",
        "work/site/node_modules/private/index.js",
    ):  # fmt: skip
        write(home / private)
    program(home / "work/site/node_modules/.bin/tsc", f"echo {CANARY}")
    virtualenv(home / "work/api/.venv", "serve", f"# {CANARY}\nprint('served')")
    program(home / "work/shop/bin/lint")
    program(home / "work/kit/bin/kit", 'sh "${0%/*}/../lib/main"')
    write(home / "work/kit/lib/main", "echo works")
    program(home / "bin/wrapper", 'exec piped "$@"')
    link(local / "bin/piped", virtualenv(local / "share/pipx/venvs/piped", "piped"))
    link(local / "bin/uvtool", virtualenv(local / "share/uv/tools/uvtool", "uvtool"))
    package = local / "lib/node_modules/@maker/agent"
    link(local / "bin/global", program(package / "bin/cli", f"sh {package}/node_modules/dependency/main"))
    write(package / "node_modules/dependency/main", "echo works")
    (local / "bin/just").write_bytes(Path("/bin/echo").read_bytes())
    (local / "bin/just").chmod(0o755)
    folders = ("work/api/.venv/bin", "work/site/node_modules/.bin", "work/shop/bin", "work/kit/bin")
    on_path(monkeypatch, home / "bin", local / "bin", *(home / folder for folder in folders))
    return home


async def test_private_scripts_and_other_projects_on_path_do_not_show(box, crowded_home):
    assert await leaks(box, crowded_home) == []
    seen = await box.output(f"test -e x; echo backup $PATH; find {crowded_home} -type f")
    assert seen.splitlines()[1:] == [f"{crowded_home}/.local/bin/just"]
    assert "/work/" not in seen.replace(str(crowded_home), "")


async def test_the_programs_that_the_project_runs_show_with_their_own_packages_only(box, crowded_home):
    lines = ["CI=1 lint && kit --to backup", "env A=b timeout 5 wrapper | uvtool", "sh -c 'global deploy'"]
    write(box.checkout / "script", "lint; kit; wrapper; uvtool; global")
    assert (await box.output("sh -e script", project_commands=lines)).split() == ["works"] * 5
    assert await leaks(box, crowded_home, project_commands=lines) == []


async def test_a_project_cannot_name_a_program_that_is_not_on_path(box, crowded_home):
    private = program(crowded_home / "private/tool", f"echo {CANARY}")
    assert await leaks(box, crowded_home, project_commands=[str(private), "../private/tool"]) == []


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("piped", "piped"),
        ("env uvtool", "uvtool"),
        ("bash -c global", "global"),
        ("python3 -c 'import subprocess; subprocess.run([\"kit\"])'", "kit"),
        ("python3 -c 'import serve_code'", "serve_code"),
    ],
)
async def test_a_hidden_program_is_named_with_the_grant_that_adds_it(box, crowded_home, script, name):
    write(box.checkout / "script", script)
    (note,) = (await box.run("sh script")).notes
    assert note.startswith(f"`{name}` is on this machine") and "`read` under [grants]" in note
    assert note in box.log.read_text()
    assert await box.output("sh script", read=[Path(note.split('"')[1])]) in ("works", "served")


async def test_a_service_that_lacks_a_hidden_program_names_the_grant(box, crowded_home):
    write(box.checkout / "start", "piped")
    with pytest.raises(IdkmeshError, match=f'add "{crowded_home}/.local/bin/piped" to `read`'):
        await box.run("true", services=[Service("db", "sh start", "false")])


async def test_a_program_that_the_host_lacks_gets_no_grant(box, crowded_home):
    assert (await box.run("no-such-program")).notes == ()


async def test_a_granted_folder_on_path_brings_what_its_programs_need(box, crowded_home):
    write(box.checkout / "script", "piped; global")
    assert await box.output("sh -e script", read=[crowded_home / ".local/bin"]) == "works\nworks"


async def test_a_program_of_pip_install_user_brings_its_own_packages_only(box, user_home, monkeypatch):
    python = Path(sys.executable).resolve()
    site = user_home / f".local/lib/python3.{sys.version_info.minor}/site-packages"
    write(site / "mine.py", "import helper")
    write(site / "my_agent-1.dist-info/RECORD", "mine.py,,\n../../../bin/mine,,\n")
    write(site / "my_agent-1.dist-info/METADATA", "Requires-Dist: Py-Helper>=1\nRequires-Dist: absent\n")
    write(site / "helper/__init__.py", "print('works')")
    write(site / "py_helper-1.dist-info/RECORD", "helper/__init__.py,,\n")
    write(site / "private.py", f"print('{CANARY}')")
    write(user_home / ".local/bin/mine", f"#!{python}\nimport sys\nimport mine\n").chmod(0o755)
    on_path(monkeypatch, user_home / ".local/bin", python.parent)
    for line in ("mine", "python3 -m mine"):
        assert await box.output(line) == "works"
        assert await leaks(box, user_home, project_commands=[line]) == []
    (note,) = (await box.run("python3 -c 'import private'")).notes
    assert f'"{site}"' in note
    assert await box.output("python3 -c 'import private'", read=[site]) == CANARY


@pytest.mark.parametrize(
    ("folder", "marks"),
    [
        (".sdkman/candidates/kotlin/2.1.0", ()),
        (".local/share/mise/installs/deno/2.1.4", ()),
        (".asdf/installs/elixir/1.18", ()),
        (".local/share/fnm/node-versions/v22/installation", ()),
        (".volta", ("tools/image/x",)),
        ("brew", ("Cellar/x",)),
    ],
)
async def test_a_version_managers_programs_show_without_being_named(
    box, user_home, monkeypatch, folder, marks
):
    root = user_home / folder
    for name in (*marks, "etc/npmrc"):
        write(root / name, CANARY if name == "etc/npmrc" else "")
    on_path(monkeypatch, program(root / "bin/tool").parent)
    write(box.checkout / "script", "tool")
    assert await box.output("sh script") == "works"
    assert await leaks(box, user_home) == []


async def test_homebrews_openssl_settings_show_and_its_keys_do_not(box, user_home, monkeypatch):
    brew = user_home / "homebrew"
    link(
        brew / "bin/node", program(brew / "Cellar/node/23/bin/node", f"cat {brew}/etc/openssl@3/openssl.cnf")
    )
    write(brew / "etc/openssl@3/openssl.cnf", "settings")
    write(brew / "etc/openssl@3/private/key.pem")
    on_path(monkeypatch, brew / "bin")
    assert await box.output("node") == "settings"
    assert await leaks(box, user_home) == []


@pytest.mark.skipif(not MISE, reason="needs mise")
async def test_mise_has_its_global_version_and_trusts_the_checkout(box, user_home, monkeypatch):
    data = user_home / ".local/share/mise"
    for version in ("20.1.0", "22.1.0"):
        program(data / f"installs/node/{version}/bin/node", f"echo {version}")
    link(data / "shims/node", link(user_home / ".local/bin/mise", MISE))
    write(user_home / ".config/mise/config.toml", f'[tools]\nnode = "20.1.0"\n[env]\nKEY = "{CANARY}"\n')
    on_path(monkeypatch, data / "shims", user_home / ".local/bin")
    assert await box.output("node 2>/dev/null") == "20.1.0"
    write(box.checkout / "mise.toml", '[tools]\nnode = "22.1.0"\n[env]\nA = "{{ config_root }}"\n')
    assert await box.output("node 2>/dev/null") == "22.1.0"
    assert await leaks(box, f"{user_home} /idkmesh") == []


@pytest.fixture(params=["links", "copies"])
def agent(user_home, request):
    """A program in a virtualenv, which needs a package there."""
    root = user_home / "tools/agent"
    venv.create(root, symlinks=request.param == "links")
    write(next(root.glob("lib/*/site-packages")) / "brain.py", "print('thought')")
    write(root / "bin/agent", f"#!{root}/bin/python\nimport brain\n").chmod(0o755)
    write(root / "pip.conf")
    write(root / ".env")
    return link(user_home / ".local/bin/agent", root / "bin/agent")


@pytest.mark.parametrize("folder", [".local/bin", "tools/agent/bin"])
async def test_a_virtualenvs_program_on_path_works(box, agent, user_home, monkeypatch, folder):
    on_path(monkeypatch, user_home / folder)
    assert await box.output("agent") == "thought"
    assert await leaks(box, user_home) == []


async def test_a_program_named_by_its_path_runs_with_program_paths(box, agent, user_home):
    assert (await box.run([str(agent)])).code == 127
    read = paths_needed_by_program(str(agent))
    assert await box.output([str(agent)], read=read) == "thought"
    assert await leaks(box, user_home, read=read) == []
    assert paths_needed_by_program("agent") == paths_needed_by_program("/no/such/agent") == ()


async def test_an_npm_program_brings_the_packages_that_it_needs(box, user_home):
    modules = user_home / "agents/node_modules"
    program(modules / "@maker/agent/cli", f"cat {modules}/dependency/index")
    write(modules / "dependency/index", "found")
    write(user_home / "agents/.npmrc")
    named = str(link(modules / ".bin/agent", "../@maker/agent/cli"))
    assert await box.output([named], read=paths_needed_by_program(named)) == "found"
    assert await leaks(box, user_home, read=paths_needed_by_program(named)) == []


async def test_hidden_folders_show_neither_on_path_nor_beneath_a_read_folder(box, user_home, monkeypatch):
    project, state = user_home / "code/project", user_home / "code/state"
    program(project / "bin/tool", f"echo {CANARY}")
    write(project / "lib/source")
    write(state / "keys/operator")
    objects = write(state / "objects/pack", "objects").parent
    write(user_home / "code/open", "open")
    alias = link(user_home / "alias", project)
    on_path(monkeypatch, alias / "bin")
    options = {"hide": [project, link(user_home / "state", state)], "read": [user_home / "code", objects]}
    assert await leaks(box, user_home, **options) == []
    assert await box.output(f"cat {objects}/pack {user_home}/code/open", **options) == "objectsopen"
    assert str(alias) not in await box.output("echo $PATH", **options)


async def test_well_known_credentials_stay_masked_when_the_operator_shows_the_home(box, user_home):
    write(user_home / ".ssh/id_ed25519")
    write(user_home / ".netrc")
    notes = write(user_home / "notes")
    assert await leaks(box, user_home, read=[user_home]) == [str(notes)]


async def test_a_socket_in_a_read_folder_does_not_answer(box, tmp_path):
    path = write(tmp_path / "shown/file").with_name("s")
    with socket.socket(socket.AF_UNIX) as server, short_socket_path(path) as name:
        server.bind(name)
        server.listen()
        assert await box.output(f"test -S {path} || echo masked", read=[path.parent]) == "masked"


async def test_a_port_of_the_host_does_not_answer(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = "import socket, sys; print(socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1]))) != 0)"
        assert await box.python(code, server.getsockname()[1]) == "True"
