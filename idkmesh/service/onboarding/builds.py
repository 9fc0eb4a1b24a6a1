"""The plans of the ecosystems in which one build tool decides the commands."""

import re
import shlex
from collections.abc import Iterable

from idkmesh.service.onboarding.files import Files, table
from idkmesh.service.onboarding.linters import lint_checks
from idkmesh.service.onboarding.plan import (
    ABOUT_JUNIT,
    ABOUT_PER_TEST_RESULTS,
    REPORTS_FOLDER,
    Command,
    Context,
    ProjectPlan,
    project_folders,
)

GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")

_MAX_FILES_READ = 300
_JOBS = '"$(getconf _NPROCESSORS_ONLN)"'
_ABOUT_BUILDING = "The check builds first, outside the checkout, so code that does not compile fails it."
_CMAKE_TESTS = re.compile(r"(?i)\b(add_test|enable_testing|\w+_discover_tests) *\(|include *\( *CTest")
_CMAKE_SPECIAL = re.compile(
    r"(?i)fuzz|valgrind|sanit|[amt]san|cover|bench|perf|network|online|internet|long|slow|stress|cuda|install|doc"
    r"|disable|skip|(^|_)no_?|without|werror|system|external|safe_stack|tidy"
)
"""Options that `init` leaves alone, because they need more tools or time, or because `ON` switches something off."""
_PHP_TOOLS = re.compile(
    r"php|ext-.*|lib-.*|phpunit/phpunit|phpstan/.*|vimeo/psalm|squizlabs/.*|friendsofphp/.*"
)
_BUNDLER = "GEM_HOME=~/.gem bundle"


def _lints(ecosystem: str, files: Files, context: Context, prefix: str = "") -> tuple[Command, ...]:
    return tuple(command for _, command in lint_checks(ecosystem, files, context.stated, prefix))


def _joined_text(files: Files, paths: Iterable[str]) -> str:
    shallow_first = sorted(paths, key=lambda path: path.count("/"))
    return "\n".join(map(files.text, shallow_first[:_MAX_FILES_READ]))


def _build_folder(tool: str) -> str:
    """Outside the checkout, so that an agent's build never becomes part of its change."""
    return f'"$HOME/.cache/{tool}$PWD"'


def go(files: Files, context: Context) -> ProjectPlan:
    download = () if "vendor/modules.txt" in files else ("go mod download",)
    return ProjectPlan(
        "Go",
        # Setup compiles the tests without running them. That is safe: Go's build cache is keyed by content, so the
        # base's entries are never used for changed code.
        setup=(*download, "(go test -exec true ./... || true)"),
        inputs=("go.mod", "go.sum", *files.present("go.work", "go.work.sum")),
        checks=(Command("go test -count=1 ./...", ABOUT_PER_TEST_RESULTS),) if files.named("*.go") else (),
        lints=_lints("go", files, context),
        programs=("go",),
    )


def rust(files: Files, context: Context) -> ProjectPlan:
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
        lints=_lints("rust", files, context),
        covers=frozenset(project_folders(files, "Cargo.toml") if "workspace" in manifest else ()),
        programs=("cargo",),
    )


def _is_tested_from_python(files: Files) -> bool:
    """Whether this is a PyO3 extension with no Rust tests. Such a crate usually fails to link under `cargo test`."""
    is_extension = "pyo3" in table(files.toml("Cargo.toml"), "dependencies")
    return is_extension and not any("#[test]" in files.text(path) for path in files.named("*.rs"))


def cmake(files: Files, context: Context) -> ProjectPlan:
    text = re.sub(r"#.*", "", _joined_text(files, files.named("CMakeLists.txt", "*.cmake")))
    folder, is_project = _build_folder("cmake"), re.search(r"(?i)\bproject *\(", files.text("CMakeLists.txt"))
    configure = " ".join(
        [f"cmake -S . -B {folder}", *(f"-D{name}=ON" for name in _cmake_options(text, files, context))]
    )
    downloads = bool(re.search(r"(?i)FetchContent_(MakeAvailable|Populate)|CPMAddPackage", text))
    run = (
        f"{configure}{' -DFETCHCONTENT_UPDATES_DISCONNECTED=ON' * downloads} && cmake --build {folder} -j {_JOBS} && "
        f'ctest --test-dir {folder} --output-on-failure --no-tests=error --output-junit "{REPORTS_FOLDER}/ctest.xml"'
    )
    return ProjectPlan(
        "CMake",
        setup=(configure,) * downloads,
        inputs=("**/CMakeLists.txt", "**/*.cmake") * downloads,
        checks=(Command(run, _ABOUT_BUILDING),) if is_project and _CMAKE_TESTS.search(text) else (),
        covers=frozenset(project_folders(files, "CMakeLists.txt")),
        programs=("cmake", "ctest"),
    )


def _cmake_options(text: str, files: Files, context: Context) -> list[str]:
    """The options to switch on: those that build the tests, and those that CI always switches on."""
    workflows = _joined_text(files, {each.source for each in context.stated})
    in_ci = re.findall(r"-D(\w+)(?::BOOL)?=(\w*)", workflows)
    always_on = {name for name, _ in in_ci} - {
        name for name, to in in_ci if to.upper() not in ("ON", "TRUE", "1")
    }
    declared = re.findall(r'(?ai)\b(?:cmake_dependent_)?option *\(\s*(\w+)\s+"[^"]*"\s*([^\s)]*)', text)
    off = (name for name, default in declared if default.upper() != "ON" and not _CMAKE_SPECIAL.search(name))
    return [name for name in dict.fromkeys(off) if name in always_on or re.search(r"(?i)test(s|ing)?$", name)]


def meson(files: Files, context: Context) -> ProjectPlan:
    folder, wraps = _build_folder("meson"), bool(files.named("*.wrap"))
    declared = _joined_text(files, files.present("meson.options", "meson_options.txt"))
    switches = re.findall(
        r"option\(\s*'([\w-]*test(?:s|ing)?)'\s*,\s*type\s*:\s*'(boolean|feature)'", declared
    )
    options = [
        f"-D{name}={'true' if kind == 'boolean' else 'enabled'}"
        for name, kind in switches
        if not _CMAKE_SPECIAL.search(name)
    ]
    run = (
        f"{' '.join(['meson setup', *options, folder])} && meson compile -C {folder} && "
        f'meson test -C {folder} --print-errorlogs --logbase "{REPORTS_FOLDER}/meson"'
    )
    has_tests = re.search(r"(?m)^\s*test\s*\(", _joined_text(files, files.named("meson.build")))
    return ProjectPlan(
        "Meson",
        setup=("meson subprojects download",) * wraps,
        inputs=("subprojects/*.wrap", "subprojects/packagefiles/**") * wraps,
        checks=(Command(run, _ABOUT_BUILDING),)
        if has_tests and "project(" in files.text("meson.build")
        else (),
        covers=frozenset(project_folders(files, "meson.build")),
        programs=("meson", "ninja"),
    )


def _jvm_tests(files: Files, run: str, reports: str) -> tuple[Command, ...]:
    sources = files.named("*.java", "*.kt", "*.groovy", "*.scala")
    has_tests = any(re.search(r"(^|/)tests?/", path) for path in sources)
    return (
        Command(run, "idkmesh reads each test's result from the `junit` files.", junit=reports),
    ) * has_tests


def maven(files: Files, context: Context) -> ProjectPlan:
    wraps = "mvnw" in files and not context.has("mvn")
    mvn = "sh ./mvnw -B" if wraps else "mvn -B"
    return ProjectPlan(
        "Java (Maven)",
        # Maven downloads a test framework's provider only when tests run. git then removes the base's classes.
        setup=(f"{mvn} -q -Dmaven.test.failure.ignore test", "git clean -qfdx ':(glob)**/target/**'"),
        inputs=("**/pom.xml", ".mvn/**"),
        checks=_jvm_tests(
            files, f"{mvn} --offline --fail-at-end test", "**/target/surefire-reports/TEST-*.xml"
        ),
        covers=frozenset(project_folders(files, "pom.xml")),
        programs=("java",) if wraps else ("java", "mvn"),
    )


def gradle(files: Files, context: Context) -> ProjectPlan:
    wraps = "gradlew" in files and "gradle/wrapper/gradle-wrapper.jar" in files
    tool = f"{'sh ./gradlew' if wraps else 'gradle'} --no-daemon --console=plain"
    # A task that is up to date or cached would write no fresh report.
    run = f"{tool} --offline --no-build-cache --continue cleanTest test"
    return ProjectPlan(
        "Java (Gradle)",
        # Gradle downloads the tests' runtime libraries only when tests run. `clean` removes the base's classes.
        setup=(f"{tool} testClasses", f"({tool} --continue test || true)", f"{tool} clean"),
        inputs=("**/*.gradle", "**/*.gradle.kts", "gradle.properties", "gradle/**"),
        checks=_jvm_tests(files, run, "**/build/test-results/**/TEST-*.xml"),
        covers=frozenset(project_folders(files, *GRADLE_FILES)),
        programs=("java",) if wraps else ("java", "gradle"),
    )


def ruby(files: Files, context: Context) -> ProjectPlan:
    bundled = "Gemfile" in files
    prefix, runners = f"{_BUNDLER} exec " * bundled, []
    if any(path.startswith("spec/") for path in files.named("*_spec.rb")):
        is_minitest = "minitest" in files.text("spec/spec_helper.rb") and ".rspec" not in files
        runners.append(_load_all("spec", "*_spec.rb") if is_minitest else "rspec")
    if any(path.startswith("test/") for path in files.named("*_test.rb", "test_*.rb", "spec_*.rb")):
        has_task = re.search(r"TestTask\.(new|create)(?! *\(? *[:'\"](?!test\b))", files.text("Rakefile"))
        by_rake = "rake test" if has_task else _load_all("test", "{*_test,test_*,spec_*}.rb")
        runners.append("ruby bin/rails test" if "bin/rails" in files else by_rake)
    return ProjectPlan(
        "Ruby (Bundler)" if bundled else "Ruby",
        # Gems that this machine already has need no download.
        setup=(f"({_BUNDLER} install --local --quiet || {_BUNDLER} install)",) * bundled,
        inputs=("Gemfile", "Gemfile.lock", "*.gemspec", "**/version.rb", ".ruby-version") * bundled,
        build=(f"{prefix}rake compile",)
        * ("ExtensionTask" in files.text("Rakefile") and bool(files.named("extconf.rb"))),
        checks=tuple(Command(prefix + runner, ABOUT_PER_TEST_RESULTS) for runner in runners),
        lints=_lints("ruby", files, context, prefix),
        programs=("ruby", "bundle") if bundled else ("ruby",),
    )


def _load_all(folder: str, pattern: str) -> str:
    script = f'Dir["./{folder}/**/{pattern}"].sort.each {{ |file| require file }}'
    return f"ruby -Ilib -I{folder} -e {shlex.quote(script)}"


def php(files: Files, context: Context) -> ProjectPlan:
    composed, manifest = "composer.json" in files, files.json("composer.json")
    packages = [*table(manifest, "require"), *table(manifest, "require-dev")]
    install = "composer install --no-interaction --no-progress"
    if context.has("phpunit") and all(map(_PHP_TOOLS.fullmatch, packages)):
        install = f"({install} || true)"  # The tests need only PHPUnit, which this machine has.
    tests = [path for path in files.named("*Test.php") if re.match(r"[Tt]ests?/", path)]
    is_configured = bool(files.present("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"))
    where = "" if is_configured or not tests else f" {tests[0].partition('/')[0]}"
    where = " --bootstrap vendor/autoload.php" * (composed and not is_configured) + where
    runner = "pest" if "pestphp/pest" in packages else "phpunit"
    run = f'PATH="$PWD/vendor/bin:$PATH" {runner} --log-junit "{REPORTS_FOLDER}/phpunit.xml"{where}'
    return ProjectPlan(
        "PHP (Composer)" if composed else "PHP",
        setup=(install,) * composed,
        inputs=("composer.json", "composer.lock") * composed,
        # The autoloader may hold a list of the project's classes, which a candidate can change.
        build=("composer dump-autoload --dev --no-interaction",) * composed,
        checks=(Command(run, ABOUT_JUNIT),) * (is_configured or bool(tests)),
        lints=_lints("php", files, context, "vendor/bin/"),
        programs=("php", "composer") if composed else ("php", "phpunit"),
    )
