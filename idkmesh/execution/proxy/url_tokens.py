"""Keeps a token in the path or query of a package index's URL out of the sandbox. This module does no I/O.

Inside, a token in the path is replaced by a placeholder, and the query is left off. The proxy puts both back into
requests that read packages, and replaces the token again wherever a response repeats it.
"""

import hashlib
import hmac
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from idkmesh.execution.proxy.urls import NOT_A_PACKAGE, PACKAGE_FILE, READS, Origin, index_prefix

_PLACEHOLDER = re.compile(r"idkmesh-token-[0-9a-f]{6}")
_RELAY = re.compile(r"/idkmesh-relay/(\w+)/(https?)/([^/]+)(/.*)")
_ARCHIVE = re.compile(r"\.(tar\.\w+|zip)(\.metadata)?$")
_SECRET_WORD = re.compile(r"token|secret|passw|credential|(?<![a-z])(api)?key(?![a-z])", re.IGNORECASE)
_BEFORE_A_TOKEN = re.compile(r"t|priv|auth|tokens?|(api)?keys?|secret|entitlements?|access[-_]?token")
_WORD = re.compile(r"(?:[a-z]{1,15}|[A-Z]{1,5}|(?:My|[a-z]{3,})?(?:[A-Z][a-z]{2,})+)\d{0,3}|\d{1,10}")
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy\d]{6}|^[\da-f]{8,}$(?<![\d]{8})", re.IGNORECASE)
# Words that mark the name of a feed, a platform or a build, and that a passphrase is unlikely to contain.
_INDEX_WORD = re.compile(
    r"py(pi|thon|torch)?|torch|cu(da)?|rocm|whl|wheels?|npm|node|js|cargo|crates|go|html|ubuntu|debian|(many)?linux"
    r"|index|repo(sitory)?|registry|packages?|feed|libs?|mirror|proxy|remote|local|virtual|group|hosted|all|project"
    r"|public|private|internal|releases?|snapshots?|nightly|stable|staging|dev|test|prod(uction)?|team"
)
_PASSPHRASE_WORDS = 4
_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_SHORTEST_TOKEN = 6
_LONGEST_URL = 4096


def looks_like_token(text: str) -> bool:
    """Whether a part of a URL may be a token.

    Only text that is clearly a name (words, versions and numeric ids) gives False.
    """
    if len(text) < _SHORTEST_TOKEN:
        return False
    pieces = [piece for piece in re.split(r"[-_.+@~]", text) if piece]
    odd = [piece for piece in pieces if not _WORD.fullmatch(piece) or _UNPRONOUNCEABLE.search(piece)]
    numbers = sum(len(piece) for piece in pieces if piece.isdigit())
    is_name_with_abbreviation = len(odd) == 1 and len(odd[0]) <= 4  # Such as k8s-dev.
    is_random = numbers > 10 or (bool(odd) and not is_name_with_abbreviation)
    return is_random or bool(_SECRET_WORD.search(text)) or _looks_like_passphrase(text)


def _looks_like_passphrase(text: str) -> bool:
    """Whether the text has many words, or has words and a long number that is not a year or date.

    One or two plain words give False, because they cannot be told apart from a name.
    """
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
    if not words or any(map(_INDEX_WORD.fullmatch, words)):
        return False
    numbers = re.findall(r"\d{3,}", text)
    return len(words) >= _PASSPHRASE_WORDS or any(not re.fullmatch(r"20\d\d(\d{4})?", n) for n in numbers)


@dataclass(frozen=True)
class _TokenIndex:
    """An index whose URL holds a token."""

    origin: Origin
    prefix: str
    """The path prefix of the index's pages, as the sandbox sees it."""
    query: str
    inside: str
    """The index's URL as the sandbox sees it."""
    real: str


@dataclass(repr=False)
class UrlTokens:
    """The tokens that were taken out of index URLs, and the rules for putting them back."""

    indexes: list[_TokenIndex] = field(default_factory=list)
    tokens: dict[str, str] = field(default_factory=dict)
    """Maps each placeholder to its token, spelt as in the URL."""
    _origins: dict[str, set[Origin]] = field(default_factory=dict)
    """Maps each placeholder to the servers that may receive its token."""
    _redirects: set[tuple[Origin, str]] = field(default_factory=set)

    @property
    def origins(self) -> set[Origin]:
        return {index.origin for index in self.indexes}

    def hide(self, url: str, known_secrets: Iterable[str] = ()) -> str:
        """Return the URL for the sandbox, without its query and with placeholders for its tokens.

        `known_secrets` count as tokens whatever they look like.
        """
        parts, origin, known = urlsplit(url), Origin.of(url), list(known_secrets)
        segments = parts.path.split("/")
        for place, segment in enumerate(segments):
            text = unquote(segment)
            is_announced = _BEFORE_A_TOKEN.fullmatch(segments[place - 1]) and len(text) >= _SHORTEST_TOKEN
            is_known = any(secret in text for secret in known) or segment in self.tokens.values()
            if not _PLACEHOLDER.fullmatch(text) and (is_announced or is_known or looks_like_token(text)):
                segments[place] = self._placeholder_for(segment, origin)
        for parameter in filter(None, parts.query.split("&")):
            name, _, value = parameter.partition("=")
            # A short, ordinary value such as `json` may occur in any page, so hide the whole `name=value` pair in
            # that case rather than the value alone.
            is_distinct = looks_like_token(unquote(value)) or (len(value) >= 8 and _SECRET_WORD.search(name))
            if len(token := value if is_distinct else parameter) >= _SHORTEST_TOKEN:
                self._placeholder_for(token, origin)
        if (path := "/".join(segments)) == parts.path and not parts.query:
            return url
        inside = parts._replace(path=path, query="").geturl()
        index = _TokenIndex(origin, index_prefix(inside), parts.query, inside, url)
        if index not in self.indexes:
            self.indexes.append(index)
        return inside

    def _placeholder_for(self, token: str, origin: Origin) -> str:
        """Find or make the placeholder for a token.

        The placeholder is derived from the host name, so it reveals nothing about the token, and lock files and
        caches stay valid when the token changes.
        """
        name = next((name for name, known in self.tokens.items() if known == token), None)
        count = 0
        while name is None or self.tokens.get(name, token) != token:
            name = "idkmesh-token-" + hashlib.sha256(f"{origin.host} {count}".encode()).hexdigest()[:6]
            count += 1
        self.tokens[name] = token
        self._origins.setdefault(name, set()).add(origin)
        return name

    def published_in(self, text: str) -> dict[str, str]:
        """Map the sandbox's URL to the real URL, for each index whose real URL occurs in `text`."""
        return {each.inside: each.real for each in self.indexes if each.real.rstrip("/") in text}

    def as_shown(self, target: str) -> str:
        """Replace real tokens in a request's path by their placeholders.

        A client may have read the real tokens from a committed lock file.
        """
        names = {token: name for name, token in self.tokens.items()}
        return "/".join(names.get(segment, segment) for segment in target.split("/"))

    def restore(self, origin: Origin, method: str, target: str) -> tuple[Origin, str]:
        """Return the real server and path for a request. Tokens are put back only if the request reads packages."""
        raw_path, _, query = target.partition("?")
        path = unquote(raw_path)
        is_git_fetch = method == "POST" and path.endswith("/git-upload-pack")  # Cargo's git indexes.
        indexes = [index for index in self.indexes if index.origin == origin]
        if not indexes or (method not in READS and not is_git_fetch) or NOT_A_PACKAGE.search(path):
            return origin, target
        if relay := _RELAY.fullmatch(target):
            if not hmac.compare_digest(relay[1], self._signature(f"{relay[2]}://{relay[3]}")):
                return origin, target
            return Origin.of(f"{relay[2]}://{relay[3]}"), self._filled(relay[4], origin)
        is_file = is_package_file(target) or (origin, target) in self._redirects
        beneath = [index for index in indexes if f"{path}/".startswith(index.prefix)]
        index = max(beneath, key=lambda each: len(each.prefix), default=None)
        if is_file:
            index, target = index or (None if query else indexes[0]), self._filled(target, origin)
        elif index:
            # Put tokens back only in the index's own path prefix and in the query. A placeholder that the command put
            # in a package's name stays a placeholder.
            depth = index.prefix.count("/")
            head = "/".join(raw_path.split("/")[:depth])
            target = self._filled(head, origin) + raw_path[len(head) :]
            target += f"?{self._filled(query, origin)}" if query else ""
        given = {each.partition("=")[0] for each in target.partition("?")[2].split("&")}
        for parameter in index.query.split("&") if index else ():
            if parameter and parameter.partition("=")[0] not in given:
                target += ("&" if "?" in target else "?") + parameter
        return origin, target

    def allow_redirect(self, origin: Origin, location: str) -> None:
        """Remember a redirect that holds a token's placeholder, to put the token back when the client follows it."""
        parts = urlsplit(location)
        if _PLACEHOLDER.search(location):
            self._redirects.add((origin, parts.path + (f"?{parts.query}" if parts.query else "")))

    def mask(self, origin: Origin, request_target: str, *, is_error: bool) -> "ResponseMask":
        return ResponseMask(self, origin, unquote(request_target), is_error)

    def relayed(self, url: str, origin: Origin) -> str:
        """Rewrite a link to another server as a link to `origin`, which the proxy will relay.

        The proxy cannot read the other server's traffic, so it could not otherwise put the token back in the request.
        """
        scheme, _, rest = url.partition("://")
        signature = self._signature(f"{scheme}://{rest.partition('/')[0]}")
        return f"{origin.scheme}://{origin.authority()}/idkmesh-relay/{signature}/{scheme}/{rest}"

    def _signature(self, server: str) -> str:
        """Sign a relay URL's server name, so that a command cannot send a token to a server of its own choice."""
        key = "\n".join(sorted(self.tokens.values())).encode()
        return hmac.new(key, server.encode(), "sha256").hexdigest()[:24]

    def _filled(self, text: str, origin: Origin) -> str:
        return _PLACEHOLDER.sub(
            lambda name: self.tokens[name[0]] if origin in self._origins.get(name[0], ()) else name[0], text
        )


class ResponseMask:
    """Replaces tokens by their placeholders in one response, however its body is cut into chunks."""

    def __init__(self, tokens: UrlTokens, origin: Origin, request_target: str, is_error: bool) -> None:
        self._tokens, self._origin, self._asked, self._is_error = tokens, origin, request_target, is_error
        # Do not hide a token that was in the request. The client already knows it, either from a committed lock file
        # or because the supposed token is really a package's name.
        unknown = [name for name, token in tokens.tokens.items() if unquote(token) not in request_target]
        self._names = sorted(unknown, key=lambda name: -len(tokens.tokens[name]))
        spellings = (f"({''.join(_spellings(tokens.tokens[name]))})" for name in self._names)
        self._token = re.compile("|".join(spellings) or "(?!)")
        self._link = re.compile(rf"""(?<![^"'])https?://([\w.:\[\]-]+)/[^\s"'<>]{{0,{_LONGEST_URL}}}""")
        self._reach = 2 * _LONGEST_URL + 8 * max(map(len, tokens.tokens.values()), default=0)
        self._held = ""

    def whole(self, data: bytes) -> bytes:
        return self._masked(data.decode("latin-1")).encode("latin-1")

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        """Return the part of the body that can be sent now, with its tokens replaced.

        The last bytes are held back, since a token or link may continue in the next chunk.
        """
        text = self._held + chunk.decode("latin-1")
        cut = len(text) if last else max(0, len(text) - self._reach)
        for pattern in (self._token, self._link):
            for match in pattern.finditer(text, max(0, cut - self._reach)):
                if match.start() < cut < match.end():
                    cut = match.start()
        self._held = text[cut:]
        return self._masked(text[:cut]).encode("latin-1")

    def _masked(self, text: str) -> str:
        masked, count = self._token.subn(lambda match: self._names[(match.lastindex or 1) - 1], text)
        return self._link.sub(self._reachable, masked) if count and not self._is_error else masked

    def _reachable(self, link: re.Match[str]) -> str:
        # Do not relay a link to a server that the request itself named. The index may only be echoing that name,
        # which the command could have chosen in order to receive the token.
        if not _PLACEHOLDER.search(link[0]) or link[1].lower() in self._asked.lower():
            return link[0]
        try:
            is_own = Origin.of(link[0]) == self._origin
        except ValueError:
            return link[0]
        return link[0] if is_own else self._tokens.relayed(link[0], self._origin)


def is_package_file(target: str) -> bool:
    path = unquote(target.partition("?")[0])
    return bool(PACKAGE_FILE.search(path) or _ARCHIVE.search(path))


def _spellings(token: str) -> Iterator[str]:
    """A pattern for each character: itself, percent-encoded once or twice, or escaped for JSON or HTML."""
    for character in unquote(token, "latin-1"):
        if character.isascii() and character.isalnum():
            yield character
            continue
        code = ord(character)
        escapes = rf"(?i:%(?:25)?{code:02x}|\\u{code:04x}|&#x0*{code:x};)|&#0*{code};"
        yield rf"(?:{escapes}|{_HTML_ENTITIES.get(character, '(?!)')}|\\?{re.escape(character)})"
