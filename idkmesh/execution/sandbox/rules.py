"""Tables of the host paths that are visible in a sandbox. Any other host path does not exist there."""

import re
from dataclasses import dataclass

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
SYSTEM_FILES = (
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ld-musl-*.path", "/etc/localtime", "/etc/os-release",
    "/etc/debian_version", "/etc/protocols", "/etc/services", "/etc/mime.types", "/etc/terminfo",
    "/etc/fonts", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ssl/ca-bundle.pem",
    "/etc/ca-certificates/extracted", "/etc/crypto-policies", "/etc/pki/ca-trust", "/etc/pki/java",
    "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf", "/var/lib/ca-certificates",
    "/etc/java*", "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/python3*", "/etc/php*", "/etc/R",
    "/etc/gradle", "/etc/groovy", "/var/lib/gems",
    "/sys/devices/system/cpu",
    # macOS paths. Only parts of /System are listed, because the whole disk is also mounted beneath /System.
    "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple",
    "/Library/Developer/CommandLineTools", "/Library/Frameworks", "/Library/Java/JavaVirtualMachines",
    "/Applications/Xcode*.app", "/Library/Preferences/com.apple.dt.Xcode.plist", "/var/select",
    "/var/db/xcode_select_link", "/var/db/timezone", "/private/var/db/dyld", "/private/etc/hosts",
)  # fmt: skip
SERVER_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
"""Folders of server programs that Debian and Red Hat leave off PATH.

They are added to the end of the sandbox's PATH, newest version first.
"""

SHARED_FOLDERS = (
    "/tmp", "/var/tmp", "/dev/shm", "/run", "/etc", "/var", "/opt", "/srv", "/mnt", "/home",
    "/private", "/private/tmp", "/private/var", "/private/etc", "/Applications", "/Library", "/Volumes",
)  # fmt: skip
"""These folders, like the user's home and its parents, hold unrelated files and are never a toolchain."""

PREFIX_CREDENTIALS = ("pip.conf", "etc/npmrc", "lib/node_modules/npm/npmrc")
HOME_CREDENTIALS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".npmrc", ".pypirc", ".condarc",
    ".git-credentials", ".pip", ".config/pip", ".config/uv", ".config/gh", ".config/gcloud",
    ".cargo/credentials", ".cargo/credentials.toml", ".cargo/config", ".cargo/config.toml",
    ".local/share/keyrings", ".local/share/uv/credentials", ".m2/settings.xml", ".gradle/gradle.properties",
    ".yarnrc", ".yarnrc.yml", ".config/go", ".config/mise", "Library/Keychains", "Library/Application Support/pip",
)  # fmt: skip
"""Credential files in the user's home. They stay hidden even if `read` grants a folder that contains them."""


@dataclass(frozen=True)
class Layout:
    """A kind of toolchain installation: how to recognise its root folder, and which of its paths the sandbox sees."""

    marks: tuple[str, ...]
    """Globs that must all match beneath the root."""
    show: tuple[str, ...]
    mask: tuple[str, ...] = ()
    root_variables: tuple[str, ...] = ()
    """Environment variables that are set to the root."""
    on_demand: bool = False
    """Whether the installation is visible only when a command runs one of its programs.

    This is set for an installation, such as a virtualenv, that may belong to another project.
    """


LIBRARIES = ("lib", "lib64", "libexec", "include")

_MANAGER = ("bin", "libexec", "shims", "versions", "version", "plugins")
_VERSIONS = tuple(f"versions/*/{name}" for name in (*PREFIX_CREDENTIALS, "envs/*/pip.conf", ".condarc"))

LAYOUTS = {
    "virtualenv": Layout(("pyvenv.cfg",), ("bin", "pyvenv.cfg", "share", *LIBRARIES), on_demand=True),
    "pnpm home": Layout(("global/*/node_modules",), ("global", "nodejs", ".tools"), on_demand=True),
    "conda": Layout(
        ("conda-meta",),
        (".",),
        (".condarc", "condarc", "condarc.d", ".mambarc", "conda-meta", "etc/conda", "envs", "pkgs", "var"),
    ),
    "pyenv": Layout(("shims/python3", "versions"), (*_MANAGER, "pyenv.d"), _VERSIONS, ("PYENV_ROOT",)),
    "rbenv": Layout(("shims/ruby", "versions"), (*_MANAGER, "rbenv.d"), (), ("RBENV_ROOT",)),
    "nodenv": Layout(("shims/node", "versions"), (*_MANAGER, "nodenv.d"), _VERSIONS, ("NODENV_ROOT",)),
    "goenv": Layout(("shims/go", "versions"), (*_MANAGER, "goenv.d"), (), ("GOENV_ROOT",)),
    "asdf and mise": Layout(
        ("shims", "installs"),
        ("bin", "lib", "shims", "installs", "plugins"),
        tuple(f"installs/*/*/{name}" for name in (*PREFIX_CREDENTIALS, "conf/settings.xml")),
        ("ASDF_DATA_DIR", "MISE_DATA_DIR"),
    ),
    "volta": Layout(("tools/image",), ("bin", "tools", "layout.v*"), (), ("VOLTA_HOME",)),
    "rustup": Layout(("bin/rustup", "bin/cargo"), ("bin",)),
    "homebrew": Layout(
        ("Cellar",),
        (
            "bin", "sbin", "opt", "Cellar", "share", "Frameworks", *LIBRARIES,
            "etc/openssl*/openssl.cnf", "etc/openssl*/cert.pem", "etc/ca-certificates/cert.pem",
        ),
    ),
    "go": Layout(("pkg/tool", "bin/go"), ("bin", "pkg", "src", "lib", "api", "misc", "VERSION", "go.env")),
    "jdk": Layout(("release", "lib/modules"), ("bin", "conf", "jmods", "release", *LIBRARIES)),
    "jdk 8": Layout(("jre/lib/rt.jar",), ("bin", "jre", "release", *LIBRARIES)),
    "maven": Layout(("bin/m2.conf",), ("bin", "boot", "lib", "conf/logging")),
    "gradle": Layout(("bin/gradle", "lib/gradle-*.jar"), ("bin", "lib")),
    "dotnet": Layout(("host/fxr", "dotnet"), ("dotnet", "host", "sdk*", "shared", "packs", "templates")),
    "zig": Layout(("zig", "lib/std"), ("zig", "lib")),
    # The toolchains below may share a folder, such as ~/.local, with the user's own files, so only the toolchain's
    # own files are made visible.
    "python": Layout(
        ("bin/python3", "lib/python3*/os.py"),
        ("bin/python", "bin/python3*", "bin/pip", "bin/pip3*", "include/python3*", "lib/python3*", "lib/*.so*",
         "lib/*.dylib"),
    ),
    "node": Layout(
        ("bin/node", "include/node"),
        ("bin/node", "bin/np[mx]", "bin/corepack", "include/node", "lib/libnode*", "lib/node_modules/npm",
         "lib/node_modules/corepack"),
    ),
    "ruby": Layout(
        ("bin/ruby", "lib/ruby"),
        ("bin/ruby", "bin/gem", "bin/bundle*", "bin/rake", "include/ruby*", "lib/ruby", "lib/libruby*"),
    ),
    "rust": Layout(("lib/rustlib",), ("lib/rustlib", "lib/librustc*", "lib/libstd*", "lib/libLLVM*")),
    "gcc": Layout(("libexec/gcc",), ("lib*/gcc", "include/c++", "lib*/libstdc++*", "lib*/libgcc*")),
    "llvm": Layout(("lib/clang",), ("lib/clang", "include/c++", "lib/libclang*", "lib/libLLVM*", "lib/libc++*")),
    "cmake": Layout(("bin/cmake", "share/cmake*"), ("share/cmake*",)),
}  # fmt: skip

MANAGED_VERSION = re.compile(
    r".*?/(\.?nvm/versions/node|fnm/node-versions|(mise|\.asdf)/installs/[^/]+|\.?sdkman/candidates/[^/]+"
    r"|uv/python|\.rustup/toolchains|\.rvm/(rubies|gems)|\.rubies|\.ghcup/[^/]+|\.opam|\.elan/toolchains"
    r"|juliaup|hostedtoolcache/[^/]+)/[^/]+(?=/|$)"
)
"""Matches the folder in which a version manager keeps one version of one tool. The whole folder is made visible."""
MANAGED_VERSION_CREDENTIALS = (
    *PREFIX_CREDENTIALS,
    "*/etc/npmrc",
    "*/pip.conf",
    "conf/settings.xml",
    "init.d",
)

INSTALLED_APPLICATION = re.compile(
    r"/(pipx/venvs|uv/tools)/[^/]+/bin/|/(pypoetry|pdm)/venv/bin/|/lib/node_modules/"
)
"""Where pipx, `uv tool`, `npm -g` and the like put a published program."""

DEVELOPMENT_TOOLS = re.compile(
    r"python[\d.]*|pip[\d.]*|pipx|uvx?|poetry|pdm|hatch|pipenv|pixi|(micro)?mamba|tox|nox|pytest|ruff|mypy|black"
    r"|node|np[mx]|pnp[mx]|yarn|corepack|bunx?|deno|tsc|mise|asdf|fnm|cargo(-[\w-]+)?|rust(up|c|doc|fmt)"
    r"|clippy-driver|go|gofmt|goimports|golangci-lint|gotestsum|staticcheck|protoc(-gen-[\w-]+)?|java|javac"
    r"|ruby|php|composer|zig|(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?|make|cmake|ctest|ninja|meson|bazel(isk)?|just"
    r"|git|git-lfs|rg|fd|jq|shellcheck"
)
"""Programs that are made visible from any folder on PATH, if they are compiled or were installed as a package.

A user's own script with one of these names stays hidden.
"""

USER_BASE_FOLDERS = (".local", ".local/bin", ".local/lib", ".local/libexec", ".local/share")
"""Folders in the user's home that hold the files of unrelated programs, and so are never made visible whole."""


@dataclass(frozen=True)
class ToolchainStore:
    """Where a tool such as rustup keeps toolchains: the folder in the variable `variable`, or else `~/default`."""

    program: str
    variable: str
    default: str
    show: tuple[str, ...]
    on_path: bool = False
    """Whether to add each toolchain's `bin` to PATH instead of setting `variable`.

    The tool can then still install more toolchains in the sandbox's home.
    """


STORES = (
    ToolchainStore("rustup", "RUSTUP_HOME", ".rustup", ("toolchains", "settings.toml", "update-hashes")),
    ToolchainStore("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ("*/bin",), on_path=True),
    ToolchainStore("mise", "MISE_DATA_DIR", ".local/share/mise", ("installs", "plugins", "shims")),
)

VERSION_VARIABLES = re.compile(
    r"(PY|RB|NOD|GO)ENV_VERSION|(MISE|ASDF)_\w+_VERSION|MISE_ENV|RUSTUP_TOOLCHAIN|GOTOOLCHAIN|TZ"
)
"""Variables that choose a version. Commands such as `pyenv shell` and `mise shell` set them."""
FOLDER_VARIABLES = ("JAVA_HOME", "GOROOT", "DOTNET_ROOT")
"""Environment variables that name an installation, which is treated as if its `bin` folder were on PATH."""

TOOLS = (
    "python", "python3", "pip", "uv", "poetry", "node", "npm", "pnpm", "yarn", "bun", "cargo", "rustc", "go",
    "java", "mvn", "gradle", "ruby", "php", "dotnet", "cc", "c++", "make", "cmake",
)  # fmt: skip
"""Programs whose upgrade invalidates cached setup and check results, even if no command names them."""
VERSION_FILES = {
    "PYENV_ROOT": ("version", "versions/*/bin/python3"),
    "RBENV_ROOT": ("version", "versions/*/bin/ruby"),
    "NODENV_ROOT": ("version", "versions/*/bin/node"),
    "ASDF_DATA_DIR": ("installs/*/*",),
    "MISE_DATA_DIR": ("installs/*/*",),
    "VOLTA_HOME": ("tools/user/platform.json",),
    "RUSTUP_HOME": ("settings.toml", "toolchains/*/bin/rustc"),
}
"""Files that change when a version manager upgrades a tool, keyed by the variable that names the manager's folder.

The program on PATH cannot reveal the upgrade, because it is only a shim that never changes.
"""
