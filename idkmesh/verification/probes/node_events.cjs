// What the reporter and the guard share: the verifier's order, and a file of events.
const { openSync, readFileSync, realpathSync, writeSync } = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");

const folder = path.dirname(__dirname);
const order = JSON.parse(readFileSync(path.join(folder, "order.json"), "utf8"));
const checkout = realpathSync(order.checkout);
const { stringify } = JSON;
let events;

exports.only = order.only;
exports.selection = order.selection;

exports.keeps = (file) => !order.selection || (order.selection.owners[file] ?? order.selection.rest);

// Call this in a runner that has found selected tests.
exports.stopAfterwards = () => {
  if (!order.selection?.stop_code) return;
  const listen = () => process.once("exit", () => (process.exitCode ||= order.selection.stop_code));
  listen();
  process.once("beforeExit", listen); // Mocha sets the code in a listener of its own, so ours has to come later.
};

exports.emit = (event) => {
  events ??= openSync(path.join(folder, "events", `node-${process.pid}-${process.hrtime.bigint()}.jsonl`), "a");
  writeSync(events, `${stringify(event)}\n`);
};

exports.absolute = (file) => (file.startsWith("file:") ? fileURLToPath(file) : path.resolve(file));

exports.own = (file) => path.relative(checkout, exports.absolute(file));
