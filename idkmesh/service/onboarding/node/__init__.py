"""Node packages and workspaces."""

from dataclasses import replace

from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.linters import lint_checks
from idkmesh.service.onboarding.node.managers import Manager, manager_of
from idkmesh.service.onboarding.node.packages import Package, workspace_members
from idkmesh.service.onboarding.node.runners import (
    check_of,
    only_delegates,
    reporters_setup,
    searches_every_folder,
)
from idkmesh.service.onboarding.plan import Command, Context, ProjectPlan, copied_patterns, in_folder
from idkmesh.service.onboarding.stated import run_by

_MAX_MEMBER_CHECKS = 20
_PACKAGES = {"tsc": "typescript", "biome": "@biomejs/biome"}
_SETTINGS = ("pnpm-workspace.yaml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "bunfig.toml")


def plan(files: Files, context: Context) -> ProjectPlan:
    top, manager = Package(files), manager_of(files)
    members = workspace_members(top)
    packages = [*members, top]
    checks = _checks(top, members, manager)
    installs = bool(members) or any(each.dependencies for each in packages)
    fetches = manager.name != "npm" and not context.has(manager.name)
    setup = [manager.fetch] * fetches + [manager.install] * installs + reporters_setup(checks)
    inputs = ["**/package.json" if members else "package.json", manager.lock]
    inputs += [*files.present(*_SETTINGS), *["patches/**"] * bool(files.starting("patches/"))]
    inputs += copied_patterns(path for each in packages for path in each.copied_dependencies)
    return ProjectPlan(
        f"Node ({manager.name}{' workspace' * bool(members)})",
        setup=tuple(setup),
        inputs=tuple(inputs) if setup else (),
        build=_build(top, members, manager.name),
        checks=tuple(checks),
        lints=_lints(top, manager, context),
        covers=frozenset(each.folder for each in members),
        programs=("node", "npm")
        if fetches
        else ("bun",)
        if manager.name == "bun"
        else ("node", manager.name),
    )


def _lints(top: Package, manager: Manager, context: Context) -> tuple[Command, ...]:
    """The tools that the package depends on, except those that the test script or the build already runs."""
    scripts = [name for name in ("test", top.build_script) if name]
    covered = {each.words for name in scripts for each in run_by(top.files, f"npm run {name}")}
    stated = [each for each in context.stated if each.words not in covered]
    prefix = "yarn run " if manager.name == "yarn" else "node_modules/.bin/"
    return tuple(
        command
        for linter, command in lint_checks("node", top.files, stated, prefix)
        if _PACKAGES.get(linter.program, linter.program) in top.dependencies
    )


def _checks(top: Package, members: list[Package], manager: Manager) -> list[Command]:
    """One check for each workspace member where possible.

    Each member then has its own report, and one member's failure does not keep the others' tests from running.
    """
    own = [replace(check, folder=each.folder) for each in members if (check := check_of(each, manager))]
    whole = check_of(top, manager)
    if whole and (searches_every_folder(top) or len(own) > _MAX_MEMBER_CHECKS):
        return [whole]
    return own if not whole or (own and only_delegates(top)) else [whole, *own]


def _build(top: Package, members: list[Package], manager: str) -> tuple[str, ...]:
    native = ["npm rebuild"] * any("binding.gyp" in each.files for each in (top, *members))
    steps = [
        f"({in_folder(each.folder, f'{manager} run {script}')})"
        for each in members
        if (script := each.build_script)
    ]
    built_from_the_top = any(each.lacks_entry_point and not each.build_script for each in members)
    script = "build" if built_from_the_top and top.script("build") else top.build_script
    return (*native, *steps, *([f"{manager} run {script}"] if script else []))
