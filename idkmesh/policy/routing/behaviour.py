"""Whether a task changes what the program does, which decides whether acceptance tests are worth writing.

A writer that finds nothing to test costs one run, and a missing writer can let a wrong fix pass. So a task
counts as a change of behaviour unless it clearly asks only for other work.
"""

import re

from idkmesh.domain.work import WorkUnit
from idkmesh.policy.routing.sentences import read


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{'|'.join(patterns)})(?![\w-])", re.I)


_DOCUMENT = (
    r"(?:readme|changelog|contributing|licen[cs]e file|docs?|documentation|docstrings?|code comments?|tutorial"
    r"|faq|guide|man page|release notes|jsdoc|(?:js)?doc comments?|getting started|quick ?start"
    r"|glossary|table of contents|(?:build|install(?:ation)?|setup) (?:steps|instructions)|[\w./-]+\.(?:md|rst|adoc))"
)
_WORDING = (
    r"(?:says?|mentions?|claims?|calls|lists?|names?|refers?|describes?|shows?|uses?|points?|links?|omits?|lacks?"
    r"|has|have|(?:is|are) (?:wrong|missing|outdated|out of date|stale|unclear|confusing|dated|incomplete|broken)"
    r"|(?:doesn't|does not|don't|do not|should) (?:say|mention|explain|list|cover|describe))"
)
_EDIT = r"(?:add|write|create|update|fix|correct|improve|clarify|expand|rewrite|reword|translate|proofread|remove|edit)"
# A document must end the phrase: "fix the docstring parser" is about a parser.
_PHRASE_END = r"(?=\s*$|[.,:;]|\s(?:for|of|to|on|about|in|with|so|section|page|entry|examples?|wording)\b)"

_KINDS = {
    "documentation": _any(
        r"^(?:docs?|documentation|readme)(?:\([^)]*\))?(?=:)",
        r"^document (?:the|how|that|what|why|when|which|all|every|each|an?|\S+$)",
        rf"^(?:\S+ ){{0,2}}{_DOCUMENT}(?: (?:for|of|on|in)(?: \S+){{1,3}}| \w+(?= says))?(?: still)? {_WORDING}",
        rf"(?:in|from|on) (?:the|our|an?) (?:\S+ )?{_DOCUMENT} {_WORDING}",
        rf"(?:missing|wrong|outdated|undocumented|examples?|snippet|sample)\b.* "
        rf"(?:in|from) (?:the|our) (?:\S+ )?{_DOCUMENT}$",
        r"^comments? (?:in|on|above) \S+ (?:says|refers|mentions|is wrong|is outdated)",
        r"^(?:build|ci|coverage|licen[cs]e|status|version) badge",
        r"^(?:dead|broken) link (?:in|on|to)",
        rf"^(?:\S+ ){{0,2}}{_DOCUMENT} link\b.* (?:404s?|dead|broken)",
        r"^(?:write|add) (?:an? )(?:\S+ )?(?:page|section|chapter|how-to) (?:on|about|explaining)",
        rf"^{_EDIT}(?: \S+){{0,3}}? {_DOCUMENT}{_PHRASE_END}",
        rf"^add (?:\S+ ){{0,2}}(?:examples?|instructions)\b.* to (?:the |our )?{_DOCUMENT}{_PHRASE_END}",
        rf"^make (?:the |our )?{_DOCUMENT} (?:clearer|shorter|easier to \w+|more readable)",
        r"^(?:update|bump|fix) the copyright (?:year|notice)(?: in licen[cs]e\S*)?$",
        rf"(?:typos?|spelling|grammar|links?|badge|wording|section|paragraph|note)\b.* (?:in|to) "
        rf"(?:\S+ ){{0,3}}(?:{_DOCUMENT}|comments?){_PHRASE_END}",
        rf"^(?:explain|describe|mention|clarify|note|list|cover)\b.* in (?:\S+ ){{0,2}}{_DOCUMENT}{_PHRASE_END}",
        rf"(?:links?|badges?|screenshots?|headings?)\b.* in (?:\S+ ){{0,3}}{_DOCUMENT} (?:is|are|has|have)",
        rf'^"[^"]+" (?:in|on) (?:\S+ ){{0,3}}(?:{_DOCUMENT}|comment(?: in \S+)?|chapter)$',
        r"^(?:fix|correct) (?:an? |the |some )?(?:typos?|spelling|grammar)$",
        r"^(?:add|update|improve|reword) (?:an? |the )?comments? (?:that explains?|explaining|above)",
    ),
    "formatting": _any(
        r"^style(?:\([^)]*\))?(?=:)",
        r"^(?:re)?format\b.* with (?:black|ruff|prettier|gofmt|rustfmt|clang-format|isort|biome)",
        r"^(?:re)?format (?:the |all )*(?:code|codebase|sources?|source files|repo|repository)$",
        r"^reformat [\w./-]+\.\w+$",
        r"^(?:run|apply) (?:black|ruff format|prettier|gofmt|rustfmt|cargo fmt|isort|the formatter)",
        r"^fix (?:the |all )*(?:lint(?:er|ing)?|flake8|ruff|eslint|clippy|pep ?8) (?:errors|warnings|violations)",
        r"^sort (?:the )?imports",
    ),
    "a refactoring": _any(
        r"^refactor(?:ing)?",
        r"^rename (?:the |an? )?(?:local|private|internal|variables?)",
        r"^(?:remove|delete|drop) (?:the |all |an? )*(?:unused|dead|commented-out) (?:code|imports?|variables?)",
        r"^(?:add|improve|complete) (?:the |missing )*type (?:hints|annotations)",
        r"^extract\b.* (?:into|to) (?:an? |its own )(?:\S+ )?(?:helper|function|method|module|class)",
    ),
    "tests": _any(
        r"^tests?(?:\([^)]*\))?(?=:)",
        r"^(?:add|write) (?:an? |more |some |missing |unit |regression |integration )*tests?(?: cases?)? "
        r"(?:for|of|that|to cover|covering)",
        r"^(?:(?:unit|regression|integration|property|snapshot) )?tests? for (?!.* (?:fails?|is|are)\b)\S+",
        r"^(?:improve|increase|raise) (?:the )?test coverage",
    ),
    "project upkeep": _any(
        r"^(?:ci|chore\(deps[^)]*\))(?=:)",
        r"^(?:bump|pin) (?:the )?(?:version|dependenc\w+|\S+ (?:from|to) v?\d[\w.]*\.\d+)",
        r"^(?:add|update)\b.* \.gitignore",
    ),
}
_LABELS = {
    **dict.fromkeys(("docs", "documentation"), "documentation"),
    **dict.fromkeys(("refactor", "refactoring"), "a refactoring"),
    **dict.fromkeys(("tests", "testing"), "tests"),
    "formatting": "formatting",
}
_SAME_BEHAVIOUR = _any(
    r"no (?:behaviou?r(?:al)?|functional) changes?",
    r"no changes? (?:in|of|to) behaviou?r",
    r"without (?:changing|altering) (?:its |the |any )?behaviou?r",
    r"pure refactor(?:ing)?",
)
_ONLY_DOCUMENTS = _any(
    r"^(?:docs?|documentation|comments?|spelling)[ -]only\W*$",
    rf"^(?:just|only) (?:update|fix|correct) the (?:{_DOCUMENT}|comment)\W*$",
    rf"^(?:update|fix|correct) the (?:{_DOCUMENT}|comment) only\W*$",
)
# A title that contrasts a document with what the code does may be asking to fix the code.
_BLAMES_THE_CODE = _any(
    r"but|yet|however|actually|throws?|raises?|fails?|errors?|ignored|parser|parsing|generat\w+|render\w*"
)
_OTHER_REQUEST = _any(
    r"(?:and|also|then|plus) (?:fix|make|add|change|handle|support|implement|allow|reject|stop|return|raise)",
    r"(?:should|must|to) (?:now |also |not )?(?:return|raise|throw|accept|reject|support|handle)",
    r"so (?:that )?\S+ (?:returns|raises|throws|accepts|rejects|supports|handles)",
    r"crash(?:es)?|bugs?",
)


def kind_without_behaviour(work: WorkUnit) -> str | None:
    """The kind of work, such as "documentation", if the task asks for nothing that changes behaviour."""
    title = work.title.replace("`", "").strip().rstrip(".")
    kinds = [kind for kind, pattern in _KINDS.items() if pattern.search(title)]
    if (
        "documentation" in kinds
        and _BLAMES_THE_CODE.search(title)
        and not re.match(rf"{_EDIT}|docs?[:(]|document ", title, re.I)
    ):
        kinds.remove("documentation")
    labels = [label.lower() for label in work.labels]
    if not {"bug", "enhancement", "feature"}.intersection(labels):
        kinds += filter(None, map(_LABELS.get, labels))
    kinds += ["a refactoring"] * bool(_SAME_BEHAVIOUR.search(title))
    sentences = [sentence.text for sentence in read(work).sentences]
    kinds += ["documentation"] * any(map(_ONLY_DOCUMENTS.search, sentences))
    if not kinds or any(map(_OTHER_REQUEST.search, sentences)):
        return None
    return kinds[0]
