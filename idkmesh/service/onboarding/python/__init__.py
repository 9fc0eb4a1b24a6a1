"""Python projects: a virtualenv in `.venv` that imports the project from the checkout, and pytest."""

from dataclasses import replace

from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import Context, ProjectPlan, project_folders
from idkmesh.service.onboarding.python.installers import ACTIVATE, installation
from idkmesh.service.onboarding.python.lints import with_lints
from idkmesh.service.onboarding.python.package import PROJECT_MARKERS, Package
from idkmesh.service.onboarding.python.suite import Suite

__all__ = ["ACTIVATE", "PROJECT_MARKERS", "plan"]


def plan(files: Files, context: Context) -> ProjectPlan:
    package = Package(files)
    suite = Suite(package)
    found, command = installation(package, suite.tools, context), suite.command(context.stated)
    has_crates = bool(found.build) and "Cargo.toml" in files
    nested = frozenset(project_folders(files, *PROJECT_MARKERS))
    found = with_lints(found, package, context) if command or "Makefile" in files else found
    return replace(
        found,
        setup=(*found.setup, *["cargo fetch"] * has_crates),
        inputs=(*package.inputs, *found.inputs, *["Cargo.toml", "Cargo.lock"] * has_crates),
        checks=(replace(command, run=f"{ACTIVATE} && {command.run}"),) if command else (),
        covers=nested - {*suite.other_projects} if command else frozenset(),
    )
