"""Tree entries, as the strings `<mode> <type> <object id>` that git prints.

Entries stay strings, because one is kept for every file in a commit and strings use little memory.
"""

FILE, EXECUTABLE, SYMLINK, SUBMODULE, TREE = "100644", "100755", "120000", "160000", "040000"
ATTRIBUTES = ".gitattributes"
_TYPES = {SUBMODULE: "commit", TREE: "tree"}


def make_entry(mode: str, object_id: str) -> str:
    return f"{mode} {_TYPES.get(mode, 'blob')} {object_id}"


def mode_of(entry: str) -> str:
    return entry[:6]


def id_of(entry: str) -> str:
    return entry.rpartition(" ")[2]
