"""`idkmesh --help`."""

from typer.main import get_command
from typer.testing import CliRunner

from idkmesh.cli.main import SECTIONS, build_app


def test_every_command_is_under_its_heading_with_its_whole_description():
    app = build_app()
    blocks = CliRunner().invoke(app, "--help").output.split("\n\n")
    listed = {block.partition(":\n")[0]: "".join(block.split()) for block in blocks}
    commands = get_command(app).commands
    assert sum(map(len, SECTIONS.values())) == len(commands)
    for heading, names in SECTIONS.items():
        for name in names:
            description = commands[name].help.partition("\n\n")[0]
            assert description and name + "".join(description.split()) in listed[heading]
