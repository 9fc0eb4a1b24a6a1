"""Cargo packages and workspaces."""

from idkmesh.service.onboarding.files import Files, table
from idkmesh.service.onboarding.plan import (
    ABOUT_PER_TEST_RESULTS,
    Command,
    Context,
    ProjectPlan,
    project_folders,
)


def plan(files: Files, context: Context) -> ProjectPlan:
    manifest = files.toml("Cargo.toml")
    workspace = table(manifest, "workspace")
    scope = " --workspace" if "workspace" in manifest and "default-members" not in workspace else ""
    fetch = "cargo fetch --locked" if "Cargo.lock" in files else "cargo fetch"
    settings = ("rust-toolchain", "rust-toolchain.toml", ".cargo/config.toml")
    check = Command(f"cargo test{scope} --offline --no-fail-fast", ABOUT_PER_TEST_RESULTS)
    return ProjectPlan(
        "Rust (cargo)",
        # Setup compiles the dependencies once. It ignores compile errors in the base, which the check reports.
        setup=(fetch, f"(cargo test{scope} --no-run || true)"),
        inputs=("**/Cargo.toml", "Cargo.lock", *files.present(*settings)),
        checks=() if _is_tested_from_python(files) else (check,),
        covers=frozenset(project_folders(files, "Cargo.toml") if "workspace" in manifest else ()),
        programs=("cargo",),
    )


def _is_tested_from_python(files: Files) -> bool:
    """Whether this is a PyO3 extension with no Rust tests. Such a crate usually fails to link under `cargo test`."""
    is_extension = "pyo3" in table(files.toml("Cargo.toml"), "dependencies")
    return is_extension and not any("#[test]" in files.text(path) for path in files.named("*.rs"))
