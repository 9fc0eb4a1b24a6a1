"""Finds delegations by the words of their tasks and ids.

SQLite and PostgreSQL ignore case in different ways, and SQLite only for ASCII. So both the stored text and the query
are folded here, and the database only looks for substrings.
"""

import re
import unicodedata

from sqlalchemy import ColumnElement, Connection, insert, select

from idkmesh.domain.errors import UsageError
from idkmesh.store.schema import delegations, search_texts

MAX_QUERY_CHARACTERS = 200
_TASK_CHARACTERS = 2000
# Marks that people often leave out: accents, Hebrew and Arabic vowel points, and invisible characters. The marks of
# other scripts, such as Devanagari and Japanese, make a different letter.
_OPTIONAL = re.compile(
    "[\x00\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u0652\u0670"
    "\u200b-\u200f\u2060\ud800-\udfff\ufe00-\ufe0f]"
)
# The Turkish dotless i, and the typographic apostrophe.
_SAME = str.maketrans("\u0131\u2019", "i'")


def folded(text: str) -> str:
    bare = _OPTIONAL.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    return unicodedata.normalize("NFC", bare).translate(_SAME)


def text_of(delegation: str, task: str) -> str:
    return folded(f"{task[:_TASK_CHARACTERS]}\n{delegation}")


def add(connection: Connection, delegation: str, task: str) -> None:
    connection.execute(insert(search_texts), {"delegation": delegation, "words": text_of(delegation, task)})


def matching(repository: str | None, query: str | None) -> list[ColumnElement[bool]]:
    """The `where` conditions for the delegations of one repository that have every word of the query."""
    conditions = [delegations.c.repository == repository] if repository else []
    if query and len(query) > MAX_QUERY_CHARACTERS:
        raise UsageError(f"A search has at most {MAX_QUERY_CHARACTERS} characters. Use fewer words.")
    if words := sorted({word.strip('",') or word for word in folded(query or "").split()}):
        has_each = (search_texts.c.words.contains(word, autoescape=True) for word in words)
        conditions.append(delegations.c.id.in_(select(search_texts.c.delegation).where(*has_each)))
    return conditions
