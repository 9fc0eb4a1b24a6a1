"""Separates what a sentence asks for from what it says to leave alone."""

import re
from collections.abc import Callable

_TOUCH = r"(?:touch|chang|modif|alter|edit|affect|involv|go(?:ing)? near|mess(?:ing)? with|worry about)"
_DO_NOT = (
    r"(?:(?:do|does|must|should|will)(?: not|n'?t)|won'?t|never|no need to|avoid"
    r"|(?:are |am )?not(?= \w+ing))"
)
_LEFT = r"(?:alone|untouched|unchanged|as[ -]is|as (?:it is|they are)|put|out of (?:it|this))"
_CLOSE = r"(?: (?:for now|here|please|(?:in|for) this \w+))?\W{0,9}$"
_SECRET = (
    r"(?:(?:api|access|ssh|real|special|extra) )?(?:credentials?|secrets?|keys?|tokens?|network(?: access)?)"
)
_SECRETS = rf"{_SECRET}(?:(?: or| and) {_SECRET})*"
# "No credentials are required to read the admin page" reports a fault, so only these endings exclude.
_FOR_THE_TASK = (
    rf"(?: (?:to|for) (?:reproduce|repro|run|test|build|the tests?)(?: (?:it|this|the \w+))?)?{_CLOSE}"
)

# Phrases that exclude the text after them, up to the next statement or request.
_EXCLUDES_WHAT_FOLLOWS = re.compile(
    r"^\W{0,9}(?:(?:please|and|but|so|also|note|we|you|this|it)\W{1,3}){0,3}(?:"
    rf"{_DO_NOT} (?:need to )?(?:{_TOUCH}|(?:add|need|cut|write|require) an? (?:migration|release))"
    r"|no (?:changes?|edits?) (?:to|in|of)\b"
    r"|no (?:[\w/-]+ ){1,6}(?:changes?|impact|implications?|needed|involved)"
    rf"(?: (?:is|are|needed|required)){{0,2}}{_CLOSE}"
    rf"|(?:needs |requires )?no migrations?{_CLOSE}"
    rf"|no {_SECRETS} (?:(?:is|are|will be) )?(?:required|needed|necessary|used|involved){_FOR_THE_TASK}"
    rf"|(?:(?:needs?|requires?|uses?|involves?) no|{_DO_NOT} (?:need|require|involve)(?: any| an?)?)"
    rf" {_SECRETS}{_FOR_THE_TASK}"
    r"|(?:is |s )?not (?:an?|about) (?:[\w-]+ ){1,2}(?:change|issue|problem|bug|fix|task)\b"
    r"|nothing (?:to do with|here touches|changes in|about .{1,80} changes)\b"
    r"|(?:out of scope|not in scope|not part of this|not in this \w+|non-?goals?) ?:)"
    rf"|\bwithout (?:{_TOUCH}y?ing|any changes? to)\b",
    re.I,
)
# Phrases that exclude the whole phrase or clause that they are in.
_EXCLUDES_WHOLE_PHRASE = re.compile(
    rf"^\W{{0,9}}(?:(?:please|and|but) )?(?:leave|keep)\b.{{1,120}}\b{_LEFT}{_CLOSE}"
    rf"|\b(?:stays?|remains?|(?:should|must|can|will) be(?: left)?) {_LEFT}{_CLOSE}"
    r"|\b(?:is|are) (?:out of scope|not in scope|off[ -]limits|not part of this|not affected|unaffected)"
    r"(?: \w+){0,3}\W{0,9}$"
    rf"|\b(?:must|should)(?: not|n'?t) (?:change|be (?:touched|changed|modified)){_CLOSE}",
    re.I,
)
_HINT = re.compile(r"\b(?:no|never|avoid|without|leave|keep|stay|remain|scope|off|un[act]|left)|n'?t\b", re.I)
_CLAUSE = re.compile(r"(?<= )(?=(?:but|just|instead|then|except|so|because|unless|[-\u2013\u2014]) )")
_PHRASE = re.compile(r"(?<=[,:])(?= )|(?<= )(?=and )|(?=\n)")
_STATEMENT = re.compile(
    r"\b(?:can|could|is|are|was|were|should|must|has|have|will|needs?|lets?|i|we)\b", re.I
)
_ADVISORY = re.compile(
    r"\b(?:CVEs?(?:-\d+)*|vulnerabilit(?:y|ies)|security (?:fix|update|patch|issue|support|advisorie)e?s?)\b",
    re.I,
)
_MOTIVE = re.compile(
    r"^\W{0,9}(?:port|migrate|move|switch|rewrite)\b.{0,200}\b(?:because|since|due to|given|which)\b"
    r"|\b(?:unmaintained|abandoned|end[ -]of[ -]life|EOL|no longer (?:maintained|supported|gets|receives)"
    r"|history of|has had|motivat(?:ion|ed))\b",
    re.I,
)
_REPAIR = re.compile(r"\b(?:fix|patch|resolve|address|mitigate|exploit\w*|attack\w*)\b", re.I)


def without_motive(sentence: str) -> str:
    """The sentence without the advisories that it gives only as a reason to move to other software."""
    if _ADVISORY.search(sentence) and _MOTIVE.search(sentence) and not _REPAIR.search(sentence):
        return _ADVISORY.sub("", sentence)
    return sentence


def split_scope(sentence: str, is_request: Callable[[str], bool]) -> tuple[str, str]:
    """Split a sentence into the text that it asks for and the text that it excludes."""
    if not _HINT.search(sentence):
        return sentence, ""
    asked: list[str] = []
    excluded: list[str] = []
    for clause in _CLAUSE.split(sentence):
        phrases = _PHRASE.split(clause)
        # "Leave auth, billing and the schema alone" is one exclusion, though it has three phrases.
        if _EXCLUDES_WHOLE_PHRASE.search(clause) and not (
            any(map(is_request, phrases)) or any(map(_STATEMENT.search, phrases[:-1]))
        ):
            excluded.append(clause)
            continue
        in_list = False
        for phrase in phrases:
            if in_list and not (_STATEMENT.search(phrase) or is_request(phrase)):
                excluded.append(phrase)
            elif opening := _EXCLUDES_WHAT_FOLLOWS.search(phrase):
                asked.append(phrase[: opening.start()])
                excluded.append(phrase[opening.start() :])
                in_list = True
            else:
                (
                    excluded if _EXCLUDES_WHOLE_PHRASE.search(phrase) and not is_request(phrase) else asked
                ).append(phrase)
                in_list = False
    return "".join(asked), "".join(excluded)
