import pytest
from hypothesis import given
from hypothesis import strategies as st

from idkmesh.execution.sandbox.commands import programs_in_command, programs_in_line


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("npm run deploy && make test", "npm make"),
        ("CI=1 A='b c' pytest -k backup 2>&1 | tee log # then deploy", "pytest tee"),
        ("if test -f a; then (cd b; lint); fi", "lint"),
        ('echo "$(version)" `date` > out; cat /home/me/bin/backup', "version date cat"),
        ("env -i A=b timeout -s KILL 5m tool arg", "env timeout tool"),
        ("bash -ec 'one; two' && uv run --frozen three \\\n four", "bash one two uv three"),
        ("./scripts/test.sh; $TOOL; command -v hidden; /opt/bin/tool", "/opt/bin/tool"),
    ],
)
def test_only_words_in_command_position_are_programs(line, programs):
    assert list(programs_in_line(line)) == programs.split()


def test_an_agents_instruction_names_no_program():
    assert list(programs_in_command(["claude", "-c", "backup; deploy"])) == ["claude"]


@given(st.text("ab /-$()'\"\\;|&#<>=`\n"))
def test_any_text_can_be_read(line):
    assert all(programs_in_line(f"sh -c {line}"))
