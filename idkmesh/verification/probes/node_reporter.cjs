// A reporter for `node --test` that names each test by its file and the groups around it.
const { readFileSync } = require("node:fs");
const { absolute, emit, keeps, own, stopAfterwards } = require("./node_events.cjs");

const MESSAGES_KEPT = 50;

function outcomeOfFile(file, passed) {
  if (!passed) return "unloaded";
  // Node passes a file that ends well, even if it ended before it declared its tests.
  return readFileSync(absolute(file), "utf8").includes("node:test") ? "skipped" : "passed";
}

module.exports = async function* report(source) {
  const titles = [];
  const seen = new Map();
  const printed = new Map();
  let failures = 0;
  emit({ begin: true });
  for await (const { type, data } of source) {
    if (type === "test:stderr" && data.file) {
      printed.set(own(data.file), `${printed.get(own(data.file)) ?? ""}${data.message}`.slice(-4000));
    }
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;

    const passed = type === "test:pass";
    const error = data.details?.error;
    const file = own(data.file ?? data.name);
    const isFile = data.nesting === 0 && own(data.name) === file;
    if (isFile && !keeps(file)) continue;
    const skipped = (data.skip ?? false) !== false || (data.todo ?? false) !== false;
    const isGroup = data.details?.type === "suite";
    if (isGroup && !skipped && (passed || error?.failureType === "subtestsFailed")) continue;

    let test = isFile ? file : [file, ...titles.slice(0, data.nesting), data.name].join("::");
    seen.set(test, (seen.get(test) ?? 0) + 1);
    if (seen.get(test) > 1) test += ` (${seen.get(test)})`;
    let outcome = passed ? "passed" : isGroup ? "unloaded" : "failed";
    if (isFile) outcome = outcomeOfFile(data.file ?? data.name, passed);
    else if (skipped) outcome = "skipped";
    const cause = isFile ? printed.get(file) : (error?.cause?.stack ?? error?.message);
    const message = !passed && ++failures <= MESSAGES_KEPT ? String(cause ?? "") : "";
    const trimmed = message.replace(/^\s+at .*node:.*\n?/gm, "");
    emit({ test, outcome, message: trimmed.length > 4000 ? `${trimmed.slice(0, 3900)}\n[the rest is cut]` : trimmed });
  }
  if (seen.size) stopAfterwards();
  emit({ end: true });
};
