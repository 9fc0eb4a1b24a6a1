import os

import pytest

from idkmesh.execution.sandbox import read_untrusted_file, remove_tree


@pytest.fixture
def left(tmp_path):
    folder = tmp_path / "left"
    (folder / "reports").mkdir(parents=True)
    (folder / "reports/junit.xml").write_text("<testsuite/>")
    (tmp_path / "secret").write_text("secret")
    (folder / "near").symlink_to("reports/junit.xml")
    (folder / "far").symlink_to(tmp_path / "secret")
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "fifo")
    return folder


def test_a_file_is_read_up_to_the_limit_also_through_a_link_within(left):
    assert read_untrusted_file(left, "reports/junit.xml", 100) == b"<testsuite/>"
    assert read_untrusted_file(left, "near", 5) == b"<test"


@pytest.mark.parametrize(
    "name", ["far", "up/secret", "../secret", "loop", "fifo", "reports", "", "none", "a\0"]
)
def test_anything_else_reads_as_nothing(left, name):
    assert read_untrusted_file(left, name, 100) is None


def test_removal_copes_with_locked_and_very_deep_folders_and_follows_no_link(left, tmp_path):
    fd = os.open(left / "reports", os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=fd)
        fd, above = os.open("deep", os.O_RDONLY, dir_fd=fd), fd
        os.fchmod(above, 0)
        os.close(above)
    os.close(fd)
    remove_tree(left / "up")
    remove_tree(left)
    remove_tree(left)
    assert [path.name for path in tmp_path.iterdir()] == ["secret"]
