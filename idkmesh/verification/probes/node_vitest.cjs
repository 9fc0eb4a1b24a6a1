// A reporter for Vitest that prints nothing, and limits each of its projects to the files that the verifier selected.
const { emit, keeps, own, stopAfterwards } = require("./node_events.cjs");

function select(paths) {
  const kept = paths.filter((file) => keeps(own(file)));
  emit({ found: paths.map(own).sort().join("\n"), total: paths.length, kept: kept.length });
  if (kept.length) stopAfterwards();
  return kept;
}

module.exports = class Selector {
  onInit({ projects = [], config }) {
    if (!projects.length || !projects.every((project) => project.globTestFiles)) return;
    emit({ selects: "isolated files", folder: own(config.root) });
    for (const project of projects) {
      const find = project.globTestFiles.bind(project);
      // Vitest 2.1 and later return a list for each kind of test. Earlier versions return one list.
      project.globTestFiles = async (...filters) => {
        const found = await find(...filters);
        if (Array.isArray(found)) return select(found);
        return Object.fromEntries(Object.entries(found).map(([kind, paths]) => [kind, select(paths)]));
      };
    }
  }
};
