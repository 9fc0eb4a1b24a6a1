from rich.console import Console

from idkmesh.cli.evidence import _items
from idkmesh.domain.evidence import Edit
from idkmesh.presentation.evidence import Item


def test_a_line_with_tabs_is_not_folded_while_there_is_room():
    edit = Edit(path="a_test.go", diff='-\t\tt.Fatalf("got %q", got)')
    console = Console(width=200)
    with console.capture() as shown:
        console.print(*_items([Item(summary="Edited", edits=(edit,))]))
    assert 't.Fatalf("got %q", got)' in shown.get()
