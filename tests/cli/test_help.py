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


def test_an_optional_argument_has_one_pair_of_brackets():
    app = build_app()
    for name, command in get_command(app).commands.items():
        for words in (name, *(f"{name} {each}" for each in getattr(command, "commands", ()))):
            assert "[[" not in CliRunner().invoke(app, f"{words} --help").output, words
