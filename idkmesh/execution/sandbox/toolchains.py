"""Decides which host programs are visible in a sandbox: recognised toolchains, and programs that its commands run."""

# This module uses os.path, which is faster than pathlib and treats a folder that cannot be entered as missing.
# ruff: noqa: PTH110, PTH112, PTH113, PTH115, PTH117, PTH118, PTH119, PTH120, PTH207

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from glob import escape, glob
from pathlib import Path

from idkmesh.execution.sandbox import rules
from idkmesh.execution.sandbox.commands import PYTHON_MODULE, programs_in_line
from idkmesh.execution.sandbox.mounts import VisiblePaths, within
from idkmesh.execution.sandbox.site_packages import SITE_PACKAGES, find_module, paths_needed_by

_ROOT_DEPTH = 3
"""How far above a folder of programs its installation's root may be."""
_SCRIPT_BYTES = 64 * 1024
_SHEBANG = re.compile(r"#! ?(/.*)(?:\n'''exec' ['\"]?(/[^'\"\n]+?)['\"]? \"\$0\")?")
"""Matches a `#!` line, and the `exec` line that pip and uv add if the interpreter's path is long or has spaces."""
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")
_BINARY_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_NPM_PACKAGES = re.compile(r".*?(?:/lib/node_modules/(?:@[^/]+/)?[^/]+|/node_modules)(?=/)")
"""Matches the folder that an npm program needs.

For a global package that is the package's own folder, which contains its dependencies. Otherwise it is the whole
node_modules folder.
"""
_SHARED_LIBRARIES = ("lib*/*.so*", "lib/*.dylib")


@dataclass
class Toolchains:
    """The host paths, PATH entries and variables that make the host's programs work in a sandbox."""

    home: Path
    view: VisiblePaths = field(default_factory=VisiblePaths)
    masked: set[str] = field(default_factory=set)
    """Credential files to hide, although their folders are visible."""
    path: list[str] = field(default_factory=list)
    """The host's PATH, including folders that are entirely hidden from the sandbox."""
    env: dict[str, str] = field(default_factory=dict)
    user_base: str = ""
    """The prefix of `pip install --user`."""
    _seen: set[str] = field(default_factory=set)

    def for_launch(self, programs: Iterable[str], read: Iterable[Path], hide: Iterable[Path]) -> "Toolchains":
        """Return a copy in which `programs` are visible too, as are the dependencies of any program in `read`."""
        granted, hidden = ([os.path.realpath(path) for path in paths] for paths in (read, hide))
        reopened = [path for path in granted if within(path, hidden)]

        def is_allowed(path: str) -> bool:
            real = os.path.realpath(path)
            return not within(real, hidden) or within(real, reopened)

        found = replace(
            self,
            view=VisiblePaths(set(self.view.shown), dict(self.view.links)),
            masked=set(self.masked),
            path=[folder for folder in self.path if not hidden or is_allowed(folder)],
            env={name: to for name, to in self.env.items() if to[:1] != "/" or is_allowed(to)},
            _seen=set(self._seen),
        )
        for path in map(str, read):
            if _is_executable(path):
                found.add_program(path)
        for folder in found.path if granted else ():
            if within(real := os.path.realpath(folder), granted):
                found.view.add(real)
                for entry in _entries(real):
                    if _is_executable(entry.path):
                        found.add_program(entry.path)
        for name in dict.fromkeys(programs):
            # A project's commands could name any file on the host, so an absolute path is made visible only if it is
            # granted or is in a folder on PATH.
            if name[0] == "/" and within(os.path.realpath(name), granted):
                found.add_program(name)
            else:
                found._add_named(name)
        found.view.shown.update(path for path in granted if not within(path, hidden))
        return found

    def find_program(self, name: str) -> str | None:
        """The program that the host's PATH gives for a bare name, or for a path in one of its folders."""
        folder, _, file = name.rpartition("/")
        places = (f"{each}/{file}" for each in self.path if "/" not in name or each.rstrip("/") == folder)
        return next(filter(_is_executable, places), None)

    def shows(self, path: str) -> bool:
        """Whether the sandbox can see `path`. For a symlink, both the link and its target must be visible."""
        place = f"{os.path.realpath(os.path.dirname(path))}/{os.path.basename(path)}"
        is_listed = place in self.view.links or within(place, self.view.shown)
        return is_listed and within(os.path.realpath(path), self.view.shown)

    def visible_path(self) -> list[str]:
        """The sandbox's PATH. Entirely hidden folders are left out, because their names could reveal other projects."""
        used = set(map(os.path.dirname, (*self.view.shown, *self.view.links)))
        real = {folder: os.path.realpath(folder) for folder in self.path}
        return [folder for folder, to in real.items() if to in used or within(to, self.view.shown)]

    def add_path_folder(self, folder: str) -> None:
        """Show the toolchains in a folder on PATH. Its other programs and files stay hidden."""
        real = self.view.follow(folder)
        if not real or not self._first_visit(real) or _belongs_to_a_project(real):
            return
        if within(real, rules.SYSTEM_FOLDERS) or real == "/etc/alternatives":
            candidates = [entry for entry in _entries(real) if _leaves_system(entry)]
        elif self._add_installation(real):
            candidates = [entry for entry in _entries(real) if entry.is_symlink()]
        else:
            candidates = [entry for entry in _entries(real) if rules.DEVELOPMENT_TOOLS.fullmatch(entry.name)]
        for entry in candidates:
            self._add_if_toolchain(entry.path)

    def _add_if_toolchain(self, program: str) -> None:
        real = os.path.realpath(program)
        if not within(real, self.view.shown):
            self._add_installation(os.path.dirname(real))
        if within(real, self.view.shown):
            self.view.follow(program)
        elif any(rules.DEVELOPMENT_TOOLS.fullmatch(os.path.basename(each)) for each in (program, real)):
            if _is_compiled(real):
                self.view.add(program)
            elif rules.INSTALLED_APPLICATION.search(real):
                self.add_program(program)

    def _add_named(self, name: str) -> None:
        if name.startswith(PYTHON_MODULE) and self.user_base:
            for module in find_module(name.removeprefix(PYTHON_MODULE), self.user_base):
                for path in paths_needed_by(module):
                    self.view.add(path)
        elif program := self.find_program(name):
            self.add_program(program)

    def add_program(self, program: str) -> None:
        """Show a program that a command needs, with its interpreter and its own packages."""
        if not os.path.isfile(program) or not self._first_visit(f"program {program}"):
            return
        folder, real = os.path.realpath(os.path.dirname(program)), self.view.follow(program)
        # Look for an installation around both the symlink and its target. A virtualenv's Python is a symlink to
        # another Python, but finds its packages from the symlink's folder.
        for each in dict.fromkeys((folder, os.path.dirname(real or folder))):
            if not within(each, rules.SYSTEM_FOLDERS):
                self._add_installation(each, on_demand=True)
        if not real or within(real, rules.SYSTEM_FOLDERS):
            return
        script = "" if _is_compiled(real) else os.fsdecode(_head(real, _SCRIPT_BYTES))
        is_installed = within(real, self.view.shown)
        self.view.add(real)
        if shebang := _SHEBANG.match(script):
            self._add_interpreter([shebang[2]] if shebang[2] else shebang[1].split())
        if self.user_base and os.path.dirname(real) == os.path.realpath(f"{self.user_base}/bin"):
            for module in re.findall(r"(?m)^\s*(?:from|import) (\w+)", script):
                self._add_named(PYTHON_MODULE + module)
        if is_installed:
            return
        if packages := _NPM_PACKAGES.match(real):
            self.view.add(packages[0])
            return
        self._add_own_files(Path(real), script)
        if _SHELL_SCRIPT.match(script) or real.endswith(".sh"):
            self._add_called_programs(real, script)

    def _add_interpreter(self, shebang: list[str]) -> None:
        self.add_program(shebang[0])
        if os.path.basename(shebang[0]) == "env":
            for name in [word for word in shebang[1:] if word[0] != "-" and "=" not in word][:1]:
                self._add_named(name)

    def _add_called_programs(self, program: str, script: str) -> None:
        """Make visible the programs that a shell script on the host calls.

        This is never done for a script in the checkout, because an agent could edit that script to expose any
        program.
        """
        for name in programs_in_line(script):
            if name[0] != "/":
                self._add_named(name)
            elif _is_executable(name):
                self.add_program(name)
        for name in re.findall(r"""(?:\$0"?\)|\$\{0%/\*\})"?/(\w[\w.-]*)""", script):
            if _is_executable(sibling := f"{os.path.dirname(program)}/{name}"):
                self.add_program(sibling)

    def _add_own_files(self, program: Path, script: str) -> None:
        """Show the libraries of a needed program that is part of no recognised installation."""
        folder, prefix = program.parent, program.parent.parent
        if folder.name.startswith(program.name) and not self.is_shared(folder):  # Such as kotlin-2.1/kotlin.
            self._show(folder, (*rules.LIBRARIES, "*.so*", "*.jar"))
        if folder.name not in ("bin", "sbin"):
            return
        if self.is_shared(prefix):
            named = tuple(f"{parent}/{escape(program.name)}" for parent in ("lib", "libexec"))
            self._show(prefix, named if script else named + _SHARED_LIBRARIES)
        elif script:
            mentioned = set(re.findall(r"\w+", script))
            self._show(prefix, tuple(name for name in (*rules.LIBRARIES, "share") if name in mentioned))
        elif os.path.exists(prefix / ".git"):
            self._show(prefix, _SHARED_LIBRARIES)
        else:  # An unpacked SDK or server, whose programs start each other.
            self._show(prefix, (*rules.LIBRARIES, "share"))
            self.view.shown.update(
                e.path for e in _entries(str(folder)) if not e.is_symlink() and _is_compiled(e.path)
            )
        self.mask(prefix, rules.PREFIX_CREDENTIALS)

    def _add_installation(self, folder: str, *, on_demand: bool = False) -> bool:
        """Make visible the recognised installation that contains `folder`.

        Returns whether all of `folder` is visible.
        """
        version = rules.MANAGED_VERSION.match(folder)
        if version and self._first_visit(f"version {version[0]}"):
            self._show(Path(version[0]), (".",))
            self.mask(Path(version[0]), rules.MANAGED_VERSION_CREDENTIALS)
        for root in (Path(folder), *Path(folder).parents[:_ROOT_DEPTH]):
            if self.home.is_relative_to(root) or str(root) in rules.SHARED_FOLDERS:
                break
            for demanded in {False, on_demand}:
                if self._first_visit(f"root {root} {demanded}"):
                    self._add_layouts(root, on_demand=demanded)
        return within(folder, self.view.shown)

    def _add_layouts(self, root: Path, *, on_demand: bool) -> None:
        names = {entry.name for entry in _entries(str(root))}
        for layout in rules.LAYOUTS.values():
            if layout.on_demand != on_demand or layout.marks[0].partition("/")[0] not in names:
                continue
            if not all(any(_matches(root, (mark,))) for mark in layout.marks):
                continue
            self._show(root, layout.show)
            self.mask(root, layout.mask + rules.PREFIX_CREDENTIALS)
            self.env = dict.fromkeys(layout.root_variables, str(root)) | self.env
            if "pyvenv.cfg" in layout.marks:
                self._add_base_python(root)

    def _add_base_python(self, virtualenv: Path) -> None:
        for program in _matches(virtualenv, ("bin/python", "bin/python3")):
            self.add_program(program)
        with suppress(OSError):  # A virtualenv made with copies has no link to its base.
            for base in re.findall(rb"(?m)^home = (.+)$", (virtualenv / "pyvenv.cfg").read_bytes()):
                self.add_program(f"{os.fsdecode(base)}/python3")

    def add_store(self, store: rules.ToolchainStore, root: Path) -> None:
        found = sorted(_matches(root, store.show), reverse=True)
        for path in found:
            self.view.add(os.path.dirname(path) if store.on_path else path)
            if store.on_path:
                self.mask(Path(path).parent, rules.PREFIX_CREDENTIALS)
                self.path.append(path)
        if found and not store.on_path:
            self.mask(root, tuple(f"installs/*/*/{name}" for name in rules.MANAGED_VERSION_CREDENTIALS))
            self.env[store.variable] = str(root)

    def mask(self, root: Path, patterns: tuple[str, ...]) -> None:
        self.masked.update(map(os.path.realpath, _matches(root, patterns)))

    def _show(self, root: Path, patterns: tuple[str, ...]) -> None:
        for path in _matches(root, patterns):
            if not self.is_shared(Path(os.path.realpath(path))):
                self.view.add(path)

    def versions(self, lines: Iterable[str]) -> list[tuple[str, int, int]]:
        """The path, size and modification time of the usual tools, and of each program that these shell lines name."""
        names = {word for line in lines for word in re.findall(r"[\w./+-]+", line)}
        return sorted(self._usual_versions | _versions(self._programs(names)))

    @cached_property
    def _usual_versions(self) -> set[tuple[str, int, int]]:
        # Include every python3 on PATH, because uv may pick any of them.
        files = self._programs(rules.TOOLS) | {f"{folder}/python3" for folder in self.path}
        for variable in rules.VERSION_FILES.keys() & self.env.keys():
            files.update(_matches(Path(self.env[variable]), rules.VERSION_FILES[variable]))
        return _versions(files)

    def _programs(self, names: Iterable[str]) -> set[str]:
        # Skip relative paths. They are in the checkout, whose content is a separate part of the cache key.
        places = [
            [name] if name[0] == "/" else [f"{folder}/{name}" for folder in self.path]
            for name in names
            if "/" not in name or name[0] == "/"
        ]
        return {next(filter(_is_executable, each), "") for each in places} - {""}

    def is_shared(self, folder: Path) -> bool:
        """Whether `folder` holds unrelated files, as /tmp does, and so must never be made visible as a whole."""
        in_home = (f"{self.home}/{name}" for name in rules.USER_BASE_FOLDERS)
        return self.home.is_relative_to(folder) or str(folder) in (*rules.SHARED_FOLDERS, *in_home)

    def _first_visit(self, key: str) -> bool:
        first = key not in self._seen
        self._seen.add(key)
        return first


def discover_toolchains(environ: Mapping[str, str], home: Path) -> Toolchains:
    """Find the system folders and recognised toolchains, which are visible to every sandboxed command."""
    found = Toolchains(home.resolve(), user_base=environ.get("PYTHONUSERBASE") or _default_user_base(home))
    for path in (*rules.SYSTEM_FOLDERS, *_matches(Path("/"), rules.SYSTEM_FILES)):
        found.view.add(path)
    servers = sorted(_matches(Path("/"), rules.SERVER_FOLDERS), key=_numbers, reverse=True)
    listed = (*with_mise_shims(environ.get("PATH", "").split(os.pathsep)), *rules.SYSTEM_PATH, *servers)
    found.path = [folder for folder in dict.fromkeys(listed) if folder[:1] == "/" and os.path.isdir(folder)]
    folders = {name: environ[name] for name in rules.FOLDER_VARIABLES if environ.get(name)}
    roots = [root + inner for root in folders.values() for inner in ("", "/bin")]
    for folder in (*found.path, *roots, "/etc/alternatives"):
        found.add_path_folder(folder)
    for store in rules.STORES:
        if found.find_program(store.program):
            found.add_store(store, Path(environ.get(store.variable) or home / store.default))
    if any(_matches(Path(found.user_base), (SITE_PACKAGES,))):
        found.env["PYTHONUSERBASE"] = found.user_base
    for prefix in ("/usr", "/usr/local"):
        found.mask(Path(prefix), rules.PREFIX_CREDENTIALS[:2])
    found.mask(home, rules.HOME_CREDENTIALS)
    found.env |= folders | {
        name: environ[name] for name in filter(rules.VERSION_VARIABLES.fullmatch, environ)
    }
    return found


def with_mise_shims(path: list[str]) -> Iterator[str]:
    """Put mise's shims before the folders that `mise activate` added.

    Those folders hold the versions for the shell's current directory, whereas a shim picks the checkout's version.
    """
    for folder in path:
        if activated := re.match(r"(.*/mise)/installs/", folder):
            yield f"{activated[1]}/shims"
        yield folder


def _default_user_base(home: Path) -> str:
    """Where `pip install --user` installs: the newest folder in ~/Library/Python on macOS, or else ~/.local."""
    return max(_matches(home, ("Library/Python/3.*",)), key=_numbers, default=str(home / ".local"))


def paths_needed_by_program(executable: str) -> tuple[Path, ...]:
    """What must be readable for a program to run: the file, what it links to, its virtualenv or package.

    Returns no paths for a bare name, which is looked up on PATH later, or for a program that does not exist.
    """
    if not os.path.isabs(executable) or not os.path.isfile(executable):
        return ()
    found = Toolchains(Path.home().resolve())
    found.add_program(executable)
    shown = found.view.shown
    needed = [path for path in shown if not within(path, (shown - {path}) | set(rules.SYSTEM_FOLDERS))]
    links = [link for link in found.view.links if within(os.path.realpath(link), shown)]
    return tuple(map(Path, dict.fromkeys([executable, *sorted(needed), *links])))


def _matches(root: Path, patterns: tuple[str, ...]) -> Iterator[str]:
    for pattern in patterns:
        for match in glob(pattern, root_dir=root):
            yield str(root / match)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _head(path: str, size: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _is_compiled(path: str) -> bool:
    return _is_executable(path) and _head(path, 4) in _BINARY_MAGIC


def _belongs_to_a_project(folder: str) -> bool:
    return "/node_modules/" in folder or os.path.exists(f"{os.path.dirname(folder)}/pyvenv.cfg")


def _versions(files: Iterable[str]) -> set[tuple[str, int, int]]:
    found = set()
    for file in files:
        with suppress(OSError):
            status = os.stat(real := os.path.realpath(file))  # noqa: PTH116
            found.add((real, status.st_size, status.st_mtime_ns))
    return found


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _numbers(path: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", path)))


def _leaves_system(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    target = os.path.normpath(os.path.join(os.path.dirname(entry), os.readlink(entry)))
    return not target.startswith(("/usr/", "/bin/", "/sbin/", "/lib/", "/etc/alternatives/"))
