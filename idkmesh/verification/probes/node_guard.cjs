// Notes what is done to Node's assertions and, for a file of `node --test`, narrows the run.
const assert = require("node:assert");
const { emit, keeps, only, own } = require("./node_events.cjs");

function watch(spaces) {
  const functions = () =>
    Object.entries(spaces).flatMap(([prefix, space]) =>
      Object.entries(Object.getOwnPropertyDescriptors(space)).map(([name, part]) => [
        `${prefix}.${name}`,
        part.value ?? part.get,
      ]),
    );
  // Node replaces these itself when they are first used.
  const lazy = ["test.mock", "test.snapshot", "test.assert"];
  const before = functions().filter(([name, part]) => typeof part === "function" && !lazy.includes(name));
  process.on("exit", () => {
    const now = new Map(functions());
    for (const [name, part] of before) if (now.get(name) !== part) emit({ intrusion: `${name} is replaced` });
  });
}

function watchExits(file) {
  const exit = process.exit;
  process.exit = function (...status) {
    const frame = String(new Error().stack).split("\n")[2] ?? "";
    const caller = frame.match(/(file:\/\/)?\/[^:()]*(?=:\d+:\d+\)?$)/)?.[0];
    const fromProject = caller && !frame.includes("node:") && !caller.includes("node_modules");
    if (fromProject && own(caller) !== file && !Number(status[0] ?? process.exitCode ?? 0)) {
      emit({ intrusion: `${own(caller)} ends the test process` });
    }
    return exit.apply(this, status);
  };
}

watch({ assert, "assert.strict": assert.strict });

if (process.env.NODE_TEST_CONTEXT) {
  const file = own(process.argv[1]);
  if (!keeps(file) || (only.length && !only.some((test) => test.split("::")[0] === file))) process.exit(0);
  emit({ isolated: file });
  const { uptime } = process;
  process.on("exit", () => emit({ selects: "isolated files", durations: { [file]: uptime() } }));
  watch({ test: require("node:test") });
  watchExits(file);
  // Programs that the tests start themselves are no part of the report.
  delete process.env.IDKMESH_RUN;
  process.env.NODE_OPTIONS = (process.env.NODE_OPTIONS ?? "").replace(/--require="[^"]*node_hook.cjs" ?/, "");
} else {
  require("./node_select.cjs");
}
