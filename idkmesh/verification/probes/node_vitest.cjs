// A reporter for Vitest that prints nothing, and limits each of its projects to the files that the verifier selected.
const { emit, keeps, own, stopAfterwards } = require("./node_events.cjs");

// Whether each test file gets a new process or thread. Vitest's versions and pools name the setting differently.
// The files of a project with a global setup, or with one file at a time, may share a server or a database.
function isolates({ config }) {
  if (config.globalSetup?.length || config.fileParallelism === false) return false;
  const settings = [config, config.poolOptions?.[config.pool]];
  const shares = (each) => each?.isolate === false || each?.singleThread || each?.singleFork;
  return ["forks", "threads"].includes(config.pool) && !config.browser?.enabled && !settings.some(shares);
}

function select(paths, areIsolated) {
  const kept = paths.filter((file) => keeps(own(file)));
  if (areIsolated) for (const file of kept) emit({ isolated: own(file) });
  emit({ found: paths.map(own).sort().join("\n"), total: paths.length, kept: kept.length });
  if (kept.length) stopAfterwards();
  return kept;
}

module.exports = class Selector {
  onInit({ projects = [], config }) {
    if (!projects.length || !projects.every((project) => project.globTestFiles)) return;
    const areIsolated = isolates({ config }) && projects.every(isolates);
    emit({ selects: "isolated files", folder: own(config.root) });
    for (const project of projects) {
      const find = project.globTestFiles.bind(project);
      // Vitest 2.1 and later return a list for each kind of test. Earlier versions return one list.
      project.globTestFiles = async (...filters) => {
        const found = await find(...filters);
        if (Array.isArray(found)) return select(found, areIsolated);
        return Object.fromEntries(Object.entries(found).map(([kind, paths]) => [kind, select(paths, areIsolated)]));
      };
    }
  }
};
