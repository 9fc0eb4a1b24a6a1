// Limits a run of `node --test`, Jest, Vitest or Mocha to the files that the verifier selected.
const { realpathSync } = require("node:fs");
const path = require("node:path");
const { emit, keeps, own, selection, stopAfterwards } = require("./node_events.cjs");

// A runner that a test starts is no part of the suite, and must not be limited.
function beginRunner() {
  process.env.IDKMESH_SELECTED = "1";
  emit({ runner: true });
}

// Node finds the test files itself, and starts a process for each. An unselected file gets `true`, which ends at once.
function nodeTest() {
  const { prototype } = require("node:child_process").ChildProcess;
  const { spawn } = prototype;
  prototype.spawn = function (options) {
    const isTestFile = options.envPairs?.some((pair) => pair.startsWith("NODE_TEST_CONTEXT="));
    const isLeftOut = isTestFile && !keeps(own(options.args.at(-1)));
    return spawn.call(this, isLeftOut ? { ...options, file: "/bin/sh", args: ["sh", "-c", "true"] } : options);
  };
}

function jest() {
  beginRunner();
  if (process.argv.some((argument) => argument.startsWith("--filter"))) return;
  emit({ selects: "isolated files", folder: own(".") });
  if (selection) process.argv.splice(2, 0, `--filter=${__filename}`, "--passWithNoTests=true");
}

// Jest loads this file as its `--filter`. Jest 29 reads objects from the answer, and Jest 30 reads paths.
module.exports = async (paths) => {
  const kept = paths.filter((file) => keeps(own(file)));
  if (kept.length) stopAfterwards();
  emit({ found: paths.map(own).sort().join("\n"), total: paths.length, kept: kept.length });
  return { filtered: kept.flatMap((test) => [test, { test }]) };
};

function vitest() {
  beginRunner();
  // A reporter on the command line replaces those of the config file, so one is added only beside another.
  if (!process.argv.some((argument) => argument.startsWith("--reporter"))) return;
  process.argv.push(`--reporter=${require.resolve("./node_vitest.cjs")}`);
  if (selection && !process.argv.includes("--passWithNoTests")) process.argv.push("--passWithNoTests");
}

// Mocha loads every file, so that root hooks and the effects of imports stay. Only the tests are left out.
function mocha(folder) {
  const { prototype } = require(path.join(folder, "lib/runner.js"));
  const { run } = prototype;
  const { now } = Date; // Tests may install fake timers.
  prototype.run = function (...options) {
    prototype.run = run;
    beginRunner();
    const root = this.suite;
    const parts = [...root.tests, ...root.suites];
    if (!root.hasOnly?.() && parts.every((part) => part.file)) {
      const wanted = (part) => keeps(own(part.file));
      const found = parts.map((part) => own(part.file)).join("\n");
      emit({ selects: "files", found, total: parts.length, kept: parts.filter(wanted).length });
      [root.tests, root.suites] = [root.tests.filter(wanted), root.suites.filter(wanted)];
      if (parts.some(wanted)) stopAfterwards();
      const [durations, places] = [{}, {}];
      let last = now();
      this.on("suite", (suite) => suite.file && (places[suite.fullTitle()] = own(suite.file)));
      this.on("test end", ({ file }) => {
        if (file) durations[own(file)] = (durations[own(file)] ?? 0) + (now() - last) / 1000;
        last = now();
      });
      this.once("end", () => emit({ durations, places }));
    }
    return run.apply(this, options);
  };
}

try {
  if (selection && process.execArgv.includes("--test")) nodeTest();
  if (/--test-concurrency[= ]1\b/.test(process.execArgv.join(" "))) emit({ in_turn: true });
  const program = realpathSync(process.argv[1]);
  const [, folder, name] = program.match(/^(.*\/node_modules\/(jest|jest-cli|vitest|mocha))\/(?:bin\/|lib\/cli\/cli|vitest\.mjs)/);
  if (!process.env.IDKMESH_SELECTED) ({ jest, "jest-cli": jest, vitest, mocha })[name](folder);
} catch {
  // Any other program, or a version with another layout, runs all of its tests.
}
