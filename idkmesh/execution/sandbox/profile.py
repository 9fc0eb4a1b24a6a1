"""Builds the macOS Seatbelt profile for one command. The profile denies by default, and its last matching rule wins."""

from collections.abc import Collection, Iterable, Mapping

from idkmesh.execution.sandbox.launch import start_failure
from idkmesh.execution.sandbox.mounts import parents

_BASE_RULES = (
    "(version 1)",
    "(deny default)",
    "(allow process-exec process-fork file-map-executable pseudo-tty ipc-posix-sem)",
    "(allow signal (target same-sandbox))",
    "(allow process-info* (target same-sandbox))",
    '(allow file-read* (literal "/"))',  # The dynamic loader opens the root folder.
)
# Allow only some `kern.` sysctls, because the others reveal other processes' arguments and environments.
_SYSCTL_PREFIXES = (
    "hw.", "machdep.cpu.", "vm.loadavg", "sysctl.proc_", "kern.os", "kern.version", "kern.hostname",
    "kern.argmax", "kern.max", "kern.ngroups", "kern.boottime", "kern.usrstack", "kern.secure_kernel",
)  # fmt: skip
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/ptmx", "/dev/dtracehelper")
_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")
_USER_LOOKUP_SERVICE = "com.apple.system.opendirectoryd.libinfo"
_TRUST_SERVICE = "com.apple.trustd.agent"


def profile(
    *,
    shows: Mapping[str, bool],
    links: Iterable[str],
    writable: Collection[str],
    reach: Iterable[int] = (),
    serve: Collection[int] = (),
    verifies_tls: bool = False,
    shares_memory: bool = False,
) -> str:
    """Return the profile's text.

    The paths must already have their symlinks resolved. The command may connect to the loopback ports in `reach`, and
    listen on those in `serve`.
    """
    daemons = [_USER_LOOKUP_SERVICE, *([_TRUST_SERVICE] if verifies_tls else [])]
    rules = [
        *_BASE_RULES,
        *_rule("allow sysctl-read", "sysctl-name-prefix", _SYSCTL_PREFIXES),
        *_rule("allow mach-lookup", "global-name", daemons),
        *_rule("allow file-read* file-write-data file-ioctl", "literal", (*_DEVICES, *_STREAMS)),
        *_rule("allow file-read* file-write-data", "subpath", ["/dev/fd"]),
        '(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$")'
        ' (extension "com.apple.sandbox.pty")))',
    ]
    if shares_memory:  # PostgreSQL needs both POSIX and System V shared memory.
        rules.append("(allow ipc-posix-shm ipc-sysv-shm ipc-sysv-sem)")
    for path in sorted(shows):  # A folder sorts before what it holds, so the innermost rule wins.
        rules += _rule(f"{'allow' if shows[path] else 'deny'} file-read*", "subpath", [path])
    named = {*links, *writable, *(path for path in shows if shows[path]), "/dev/fd"}
    on_the_way = named | {parent for path in named for parent in parents(path)}
    rules += _rule("allow file-read-metadata", "literal", sorted(on_the_way))
    rules += _rule("allow file-read* file-write*", "subpath", writable)
    # With a path filter, the network rules apply to unix sockets.
    rules.append("(allow system-socket (socket-domain AF_UNIX))")
    rules += _rule("allow network-bind network-inbound network-outbound", "subpath", writable)
    rules += _rule("allow network-outbound", "remote tcp", _on_loopback({*reach, *serve}))
    rules += _rule("allow network-bind network-inbound", "local tcp", _on_loopback(serve))
    return "\n".join([*rules, ""])


def _on_loopback(ports: Iterable[int]) -> list[str]:
    return [f"localhost:{port:d}" for port in sorted(ports)]


def _rule(action: str, kind: str, values: Iterable[str]) -> list[str]:
    """Format one rule. Returns no rule if `values` is empty, because a rule without a filter matches everything."""
    filters = " ".join(f"({kind} {_quoted(value)})" for value in values)
    return [f"({action} {filters})"] if filters else []


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise start_failure(
            f"the path {text!r} has a character that Seatbelt's profile cannot hold. Rename it."
        )
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
