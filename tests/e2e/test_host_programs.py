"""Which of the user's own programs an agent and the checks get."""

from tests.support.mesh import toml_table


def test_an_agent_gets_the_checks_programs_and_a_missing_one_is_named_with_its_grant(mesh):
    folder = mesh.folder / "user/bin"
    folder.mkdir()
    scripts = {"judge": "grep -qx right value.txt", "generate": "true", "backup": "echo private"}
    for name, body in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o700)
    mesh.env["PATH"] = f"{folder}:{mesh.env['PATH']}"
    agent = mesh.agent(f'[ "$(ls {folder} | xargs)" = "generate judge" ] && echo right > value.txt')
    mesh.configure(agent)
    # The check reaches `generate` indirectly, as a Makefile would.
    mesh.policy(toml_table("checks.value", run="tool=generate; $tool && judge"))

    refused = mesh.cli("check", code=None)
    assert refused.returncode != 0
    assert f'"{folder}/generate" to `read` under [grants]' in " ".join(
        (refused.stdout + refused.stderr).split()
    )

    mesh.configure(toml_table("grants", read=["~/bin/generate"]), agent)
    assert [run["verification"]["verdict"] for run in mesh.run()["runs"]] == ["passed"]
