"""Runs acceptance tests apart from the other checks: first on the base, then on the candidate.

A candidate can print the tests, so the output of these runs never becomes feedback or a stored log.
"""

import asyncio
import io
import os
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from idkmesh.domain.acceptance import AcceptanceFile, AcceptanceJob, AcceptanceResult, AcceptanceTests
from idkmesh.domain.evidence import Ground
from idkmesh.domain.model import canonical, digest_of
from idkmesh.execution.workspaces import SetupFailed
from idkmesh.policy.verdicts.acceptance.judging import STRUCK, Scorecard
from idkmesh.policy.verdicts.acceptance.mistakes import words_of
from idkmesh.policy.verdicts.acceptance.screening import (
    NOT_COLLECTED,
    BaseTrial,
    CheckScreening,
    Screening,
    narrowed_to,
    tests_beside,
)
from idkmesh.policy.verdicts.acceptance.sources import TestSources
from idkmesh.policy.verdicts.check_results import CheckResult, ReportedOutcome, file_of
from idkmesh.policy.verdicts.classified_change import ClassifiedChange
from idkmesh.policy.verdicts.commands import runs_no_code
from idkmesh.policy.verdicts.host_faults import hints_at_host
from idkmesh.policy.verdicts.written_tests import beside
from idkmesh.util.disk import in_thread, write_atomically
from idkmesh.verification.baseline import BaseResults
from idkmesh.verification.check_runner import CheckRunner, PreparedCheckout
from idkmesh.verification.run_plan import RunPlan

# Increase this number when the meaning of a stored `Screening` changes.
_FORMAT = 2
_GRACE_SECONDS = 60
# No language parses this, so a check that runs the file fails.
_UNPARSABLE = b")(\nexit 1\n"


@dataclass
class AcceptanceFindings:
    """What the acceptance runs add to a verification."""

    results: list[AcceptanceResult] = field(default_factory=list)
    independent: set[str] = field(default_factory=set)
    hints: dict[str, str] = field(default_factory=dict)
    """For the implementer: one failing case of each test function that it missed."""

    def proving_tests(self) -> frozenset[str]:
        """The acceptance tests that count as proof.

        Empty if any acceptance test fails, since the task is then not done.
        """
        return frozenset(() if any(result.failed for result in self.results) else self.independent)


async def run_acceptance_tests(plan: RunPlan, base: BaseResults, found: AcceptanceFindings) -> None:
    """Run the acceptance tests, and add their results to `found`.

    Each author's files run separately, so that a model's mistake cannot break a person's tests.
    """
    job, findings = plan.runner.job.acceptance, plan.assessment.findings
    for tests in job.sets if job else ():
        assert job
        if findings.settled:
            return
        # After a `refresh`, the base may contain a test that a person has committed, and an agent can read the base.
        committed = (file.path for file in tests.files if file.path in plan.assessment.change.layout.files)
        job = job.model_copy(update={"shown": (*job.shown, *committed)})
        runs = await _AuthorRuns.load(plan.runner, base, job, tests)
        card = await runs.judge(plan)
        hints, result = await asyncio.to_thread(card.hints), await asyncio.to_thread(card.result)
        if tests.author == "person":
            findings.note_any(Ground.ACCEPTANCE_FAILED, hints)
            findings.note_any(Ground.ACCEPTANCE_NOT_RUN, card.files_not_run())
            findings.note_any(Ground.FLAKY, card.flaky_names())
            if card.guards and not card.required:
                findings.note(Ground.ACCEPTANCE_NO_PROOF, *card.sources.test_files)
        else:
            findings.note_any(Ground.ACCEPTANCE_DISPUTED, hints)
        found.hints |= hints
        found.independent |= card.independent()
        files = await asyncio.to_thread(runs.store_passing_files, card, plan.assessment.change)
        found.results.append(result.model_copy(update={"passing_files": files}))


def _as_text(content: bytes) -> str:
    """With every kind of line ending read as a newline, so that line numbers match the parsers'."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace").read()


@dataclass
class _AuthorRuns:
    runner: CheckRunner
    base: BaseResults
    job: AcceptanceJob
    tests: AcceptanceTests
    contents: dict[str, bytes]

    @classmethod
    async def load(
        cls, runner: CheckRunner, base: BaseResults, job: AcceptanceJob, tests: AcceptanceTests
    ) -> "_AuthorRuns":
        read = runner.host.artifacts.read
        contents = {file.path: await asyncio.to_thread(read, file.digest) for file in tests.files}
        return cls(runner, base, job, tests, contents)

    def _sources(self, without: Collection[str]) -> TestSources:
        kept = (path for path in self.contents if path not in without)
        return TestSources({path: _as_text(self.contents[path]) for path in kept})

    def _left_to_run(self, without: Collection[str]) -> TestSources | None:
        return self._sources(without) if set(self._sources(()).test_files) - set(without) else None

    def store_passing_files(self, card: Scorecard, change: ClassifiedChange) -> tuple[AcceptanceFile, ...]:
        """Store the passing test files, so that `add-tests` can add them to the change later.

        No file is replaced. A test file gets another name if the agent chose its path for a test of its own,
        and is skipped if the base has it or if it was added before.
        """
        put, texts = self.runner.host.artifacts.put, card.sources.texts
        taken, files = {*change.files, *change.layout.files}, []
        for path, text in card.passing_texts().items():
            was_added = path in change.files and change.files[path].candidate in (text, texts[path])
            is_agents_own = path in taken and path not in self.job.shown and not was_added
            is_renamed = is_agents_own and path in card.sources.test_files
            if (name := beside(path) if is_renamed else path) not in taken:
                content = self.contents[path] if text == texts[path] else text.encode()
                files.append(AcceptanceFile(path=name, digest=put(content)))
        return tuple(files)

    @asynccontextmanager
    async def _checkout(
        self, commit: str, files: Mapping[str, str | bytes], *, same_setup: bool
    ) -> AsyncIterator[PreparedCheckout]:
        grafted = await self.runner.mirror.graft(commit, files)
        async with self.runner.at(grafted, setup_of=commit if same_setup else None) as checkout:
            yield checkout

    def _files(self, sources: TestSources) -> dict[str, str | bytes]:
        return {path: self.contents[path] for path in sources.texts}

    async def _run(
        self, checkout: PreparedCheckout, check: str, sources: TestSources, *, is_base: bool
    ) -> CheckResult:
        base = self.base.by_check[check]
        # Limit the run's time. If the task is to fix a hang, its test hangs on the base, and a model's test
        # may hang on any commit.
        limit = (_GRACE_SECONDS + 3 * base.seconds) * (1 if is_base else 3)
        unlimited = not is_base and self.tests.author == "person"
        return await checkout.run(
            check, "acceptance", narrowed_to(sources, base), time_limit=float("inf") if unlimited else limit
        )

    async def screening(self) -> Screening:
        """How the tests behave on the base.

        The result is stored, so that later attempts and the other delegations of a race can reuse it.
        """
        places = sorted(self.base.places.values())
        struck = sorted(self.contents.keys() & set(self.job.struck))
        key = [_FORMAT, [each.name for each in places], self.tests.fingerprint(), self.job.task, struck]
        place = places[0].with_name(f"acceptance-{digest_of(canonical(key))[-40:]}.json")
        with suppress(FileNotFoundError, ValidationError):
            stored = Screening.model_validate_json(await asyncio.to_thread(place.read_bytes))
            os.utime(place)
            return stored
        screening, is_reliable = await self._screen(dict.fromkeys(struck, STRUCK))
        if is_reliable:
            await in_thread(write_atomically, place, screening.model_dump_json().encode())
        return screening

    async def _screen(self, broken: dict[str, str]) -> tuple[Screening, bool]:
        """Run the tests on the base and sort them.

        One file that cannot load may stop a whole run, so repeat the run without any such file.
        """
        while sources := self._left_to_run(broken):
            checks, newly_broken, is_reliable = await self._screen_once(sources)
            if not newly_broken:
                return Screening(checks=checks, broken=broken), is_reliable
            broken = broken | newly_broken
        return Screening(broken=broken), True

    async def _screen_once(
        self, sources: TestSources
    ) -> tuple[dict[str, CheckScreening], dict[str, str], bool]:
        runner, results, words = self.runner, self.base.by_check, words_of(self.job.task)
        configured = runner.job.policy.checks
        names = [name for name, check in configured.items() if not (check.lint or runs_no_code(check.run))]
        reporting = [name for name in names if results[name].tests is not None]
        hosts = {file_of(test) for name in reporting for test in results[name].tests or ()}
        in_place = bool(hosts) and hosts <= set(await runner.mirror.list_files(runner.job.source.base))
        # Note whether the checks that report tests cover these files' languages. A check that gives only an
        # exit code may be a linter behind `make`, which can fail on a test's style.
        suffixes = {host.rpartition(".")[2] for host in hosts}
        has_a_runner = all(path.rpartition(".")[2] in suffixes for path in sources.test_files)
        checks: dict[str, CheckScreening] = {}
        is_reliable = True

        def trial_of(name: str, result: CheckResult) -> BaseTrial:
            return BaseTrial(self.tests.author, sources, words, name, results[name], result)

        try:
            async with self._checkout(
                runner.job.source.base, self._files(sources), same_setup=in_place
            ) as at:
                for name in sorted(names, key=lambda name: name not in reporting):
                    is_reported = any(not each.by_exit_code for each in checks.values())
                    if name not in reporting and (is_reported or has_a_runner):
                        break
                    trial = trial_of(name, await self._run(at, name, sources, is_base=True))
                    is_reliable &= not (trial.result.red(name) and hints_at_host(trial.result))
                    in_base = await self._in_base(await asyncio.to_thread(trial.names_to_look_up))
                    if broken := await asyncio.to_thread(trial.broken_files, in_base):
                        return {}, broken, is_reliable
                    again = trial.result
                    if trial.is_worth_repeating:
                        again = await self._run(at, name, sources, is_base=True)
                    screened = await asyncio.to_thread(trial.by_cases, again, in_base)
                    # In a command `a && b` where only `b` reports, tests that fail in `a` leave no report.
                    is_about_tests = trial.result.says_failed or not has_a_runner
                    if screened.has_cases or screened.dropped:
                        checks[name] = screened
                    elif name not in reporting or (trial.fails_by_exit_code and is_about_tests):
                        checks[name] = trial.by_exit_code(again)
        except SetupFailed as error:
            # The base does not build with these tests, so each check sees files that do not load.
            unloaded = dict.fromkeys(["the build"], ReportedOutcome.UNLOADED)
            result = CheckResult(exit_code=1, output=error.output, tests=unloaded)
            for name in reporting[:1] or names[:1]:
                trial = trial_of(name, result)
                in_base = await self._in_base(trial.names_to_look_up())
                if broken := trial.broken_files(in_base):
                    return {}, broken, True
                unit = CheckScreening(by_exit_code=True, required=frozenset(sources.test_files[:1]))
                checks[name] = trial.by_cases(result, in_base) if reporting else unit
        for name, screened in checks.items():
            if screened.by_exit_code and results[name].red(name) and await self._fails_alone(name, sources):
                checks[name] = CheckScreening(by_exit_code=True, required=screened.guards | screened.required)
        failing = {name: each for name, each in checks.items() if each.by_exit_code and each.required}
        return failing or checks, {}, is_reliable

    async def _fails_alone(self, check: str, sources: TestSources) -> bool:
        """Whether these files make the check fail when the neighbouring test files are emptied.

        This isolates their effect on a check that already fails on the base.
        """
        base = self.runner.job.source.base
        emptied = dict.fromkeys(tests_beside(sources, await self.runner.mirror.list_files(base)), b"")
        if not emptied or await self._any_check_fails(base, emptied, [check], same_setup=False):
            return False
        return await self._any_check_fails(base, emptied | self._files(sources), [check], same_setup=False)

    async def _in_base(self, names: Collection[str]) -> set[str]:
        if not names:
            return set()
        patterns = [part for name in names for part in ("-e", name)]
        search = ("grep", "-I", "-h", "-o", "-w", "-F", *patterns, self.runner.job.source.base, "--")
        _, found = await self.runner.mirror.objects.git.run(*search, ok=(0, 1))
        return set(found.decode(errors="replace").split())

    async def judge(self, plan: RunPlan) -> Scorecard:
        screening = await self.screening()
        sources = self._left_to_run(screening.broken) or self._sources(())
        card = Scorecard(self.tests.author, sources, screening, self.job)
        if checks := [name for name, screened in screening.checks.items() if screened.has_cases]:
            await self._run_candidate(plan, card, checks)
        card.note_uncollected()
        return card

    async def _run_candidate(self, plan: RunPlan, card: Scorecard, checks: list[str]) -> None:
        """Run the acceptance tests on the candidate, with the base's tests and test config restored.

        Keep the candidate's versions if the change is already known to need them.
        """
        assessment, sources = plan.assessment, card.sources
        needs_own = {Ground.NEEDS_OWN_EDITS, Ground.EXPECTATIONS_CHANGED}
        keeps_own = any(concern.ground in needs_own for concern in assessment.findings.concerns())
        restored = {} if keeps_own else plan.files_of_the_base()
        same_setup = assessment.runs_tests_in_place and (keeps_own or not assessment.change.test_config)
        files = restored | self._files(sources)
        try:
            async with self._checkout(plan.commit, files, same_setup=same_setup) as checkout:
                for name in checks:
                    own = plan.results.get(name)
                    if card.screening.checks[name].by_exit_code and own and own.red(name):
                        card.drop(sources.test_files[0], f"the check `{name}` fails without it too")
                        continue
                    others = {*(self.base.by_check[name].tests or ())}
                    others |= {*(own.tests or ())} if own and keeps_own and not sources.functions else set()
                    result = await self._run(checkout, name, sources, is_base=False)
                    failing = again = await asyncio.to_thread(card.failures_in, name, result, others)
                    if failing and not result.stopped_by:
                        result = await self._run(checkout, name, sources, is_base=False)
                        again = await asyncio.to_thread(card.failures_in, name, result, others)
                    card.record(failing, again)
        except SetupFailed as error:
            for name in checks:
                failing = card.failures_in(name, CheckResult(exit_code=1, output=error.output), ())
                card.record(failing, failing)
        by_exit_code = all(card.screening.checks[name].by_exit_code for name in checks)
        if by_exit_code and card.guards and not (card.required or card.failing):
            unparsable = files | dict.fromkeys(sources.test_files, _UNPARSABLE)
            if not await self._any_check_fails(plan.commit, unparsable, checks, same_setup=same_setup):
                card.drop(sources.test_files[0], NOT_COLLECTED)

    async def _any_check_fails(
        self, commit: str, files: Mapping[str, str | bytes], checks: list[str], *, same_setup: bool
    ) -> bool:
        """Whether any of the checks fails on `commit` with `files` written over it.

        An exit code of 0 does not show that a file ran, so callers pass an unparsable version of the file and
        look for a failure.
        """
        try:
            async with self._checkout(commit, files, same_setup=same_setup) as checkout:
                return any([(await checkout.run(name, "acceptance")).red(name) for name in checks])
        except SetupFailed:
            return True
