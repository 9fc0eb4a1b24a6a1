// Starts `node --test` again with our reporter beside the project's own.
// NODE_OPTIONS cannot do this: Node wants as many destinations as reporters, unless there is just one.
const { spawnSync } = require("node:child_process");
const { statSync } = require("node:fs");
const { constants } = require("node:os");
const { keeps, only, own, selection } = require("./node_events.cjs");

// A narrowed run should not start a process for each of the other files.
function wanted(named) {
  if (!only.length && !selection) return named;
  const files = [...new Set(only.map((test) => test.split("::")[0]))];
  if (!named.length) return own(".") === "" ? files.map((file) => `./${file}`) : named;
  const isWanted = (file) => (selection ? keeps(file) : files.includes(file));
  const kept = named.filter((name) => isWanted(own(name)) || !statSync(name, { throwIfNoEntry: false })?.isFile());
  return kept.length ? kept : named.slice(0, 1);
}

const options = (process.env.NODE_OPTIONS ?? "").replace(/--test-reporter[= ]\S+/, (reporter, _, all) =>
  all.includes("--test-reporter-destination") ? reporter : `${reporter} --test-reporter-destination=stdout`,
);
const given = `${options} ${process.execArgv.join(" ")}`;
const usual = parseInt(process.versions.node, 10) < 23 ? "tap" : "spec";
const flags = [
  `--test-reporter=${require.resolve("./node_reporter.cjs")}`,
  "--test-reporter-destination=stderr",
  ...(given.includes("--test-reporter") ? [] : [`--test-reporter=${usual}`]),
  ...(given.includes("--test-reporter-destination") ? [] : ["--test-reporter-destination=stdout"]),
  ...(process.env.IDKMESH_TITLES ? [`--test-name-pattern=${process.env.IDKMESH_TITLES}`] : []),
];
const ended = spawnSync(process.execPath, [...flags, ...process.execArgv, ...wanted(process.argv.slice(1))], {
  stdio: "inherit",
  env: { ...process.env, NODE_OPTIONS: options },
});
process.exit(ended.status ?? 128 + (constants.signals[ended.signal] ?? 0));
