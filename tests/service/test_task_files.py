"""Tasks as people save them."""

import pytest

from idkmesh.cli.options import task_from
from idkmesh.domain.errors import UsageError
from idkmesh.service.delegations.task_files import read_batch


def test_a_heading_is_a_title_without_its_marks(tmp_path):
    (file := tmp_path / "task.md").write_text("# Fix the plural\n\n## Steps\n")
    work = task_from(None, file)
    assert (work.title, work.body) == ("Fix the plural", "## Steps")
    assert task_from("#12 is back", None).title == "#12 is back"


def test_another_trackers_description_is_not_dropped(tmp_path):
    (file := tmp_path / "tasks.json").write_text(
        '[{"title": "Fix it", "description": "In words.py", "iid": 3}]'
    )
    assert [work.body for work in read_batch(file)] == ["In words.py"]


def test_a_files_name_or_an_issues_address_is_not_taken_for_the_task(tmp_path):
    (file := tmp_path / "task.md").write_text("Fix it")
    for text, option in ((str(file), "--file"), ("https://github.com/octo/app/issues/3", "--issue")):
        with pytest.raises(UsageError, match=option):
            task_from(text, None)
        assert task_from(f"Read {text}", None)
