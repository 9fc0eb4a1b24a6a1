"""Cargo packages and workspaces."""

from idkmesh.service.onboarding.files import Files, table
from idkmesh.service.onboarding.plan import NEEDS_NO_SETTINGS, Command, Context, ProjectPlan, project_folders


def plan(files: Files, context: Context) -> ProjectPlan:
    manifest = files.toml("Cargo.toml")
    workspace = table(manifest, "workspace")
    scope = " --workspace" if "workspace" in manifest and "default-members" not in workspace else ""
    fetch = "cargo fetch --locked" if "Cargo.lock" in files else "cargo fetch"
    settings = ("rust-toolchain", "rust-toolchain.toml", ".cargo/config.toml")
    check = Command(f"cargo test{scope} --offline --no-fail-fast", NEEDS_NO_SETTINGS)
    return ProjectPlan(
        "Rust (cargo)",
        # Dependencies are compiled once. A base that does not compile is for the check to report.
        setup=(fetch, f"(cargo test{scope} --no-run || true)"),
        inputs=("**/Cargo.toml", "Cargo.lock", *files.present(*settings)),
        checks=() if _is_tested_from_python(files) else (check,),
        covers=frozenset(project_folders(files, "Cargo.toml") if "workspace" in manifest else ()),
        programs=("cargo",),
    )


def _is_tested_from_python(files: Files) -> bool:
    """An extension module does not link as a test program, unless its authors saw to that."""
    is_extension = "pyo3" in table(files.toml("Cargo.toml"), "dependencies")
    return is_extension and not any("#[test]" in files.text(path) for path in files.named("*.rs"))
