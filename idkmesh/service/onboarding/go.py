"""Go modules."""

from idkmesh.service.onboarding.files import Files
from idkmesh.service.onboarding.plan import ABOUT_PER_TEST_RESULTS, Command, Context, ProjectPlan

# Setup compiles the tests without running them. That is safe: Go's build cache is keyed by content, so the base's
# entries are never used for changed code.
_WARM_THE_CACHE = "(go test -exec true ./... || true)"


def plan(files: Files, context: Context) -> ProjectPlan:
    download = () if "vendor/modules.txt" in files else ("go mod download",)
    return ProjectPlan(
        "Go",
        setup=(*download, _WARM_THE_CACHE),
        inputs=("go.mod", "go.sum", *files.present("go.work", "go.work.sum")),
        checks=(Command("go test -count=1 ./...", ABOUT_PER_TEST_RESULTS),) if files.named("*.go") else (),
        programs=("go",),
    )
