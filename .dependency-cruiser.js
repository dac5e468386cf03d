// The import rules, which docs/architecture.md explains.

/** Lowest first. A file belongs to the last entry that its path starts with, and imports nothing from a later one. */
const LAYERS = [
  "protocol/",
  "lib/package-files.ts",
  "lib/shared/",
  "lib/domain/",
  "lib/system/sandbox/",
  "lib/system/processes/",
  "lib/system/rpc/",
  "lib/system/pool/",
  "lib/git/",
  "lib/pi/",
  "lib/worktrees/",
  "lib/store/",
  "lib/config/",
  "lib/runs/",
  "lib/batch/",
  "lib/batch/merge/",
  "lib/batch/report/",
  "lib/batch/cluster/",
  "lib/frontends/ui/",
  "lib/frontends/extension/",
  "lib/frontends/cli/",
];
const ENTRY_POINTS = ["lib/index.ts", "lib/extension.ts"];
/** A worker boots faster for every module that it does without. */
const FOR_WORKERS = ["protocol/", "lib/shared/", "lib/system/sandbox/"];

const under = (paths) => paths.map((path) => `^${path}`);

const oneWay = LAYERS.map((layer, index) => {
  const later = under([...LAYERS.slice(index + 1), ...ENTRY_POINTS, "workers/"]);
  return { name: "imports-run-one-way", from: { path: under([layer]), pathNot: later }, to: { path: later } };
});

const rules = [
  ...oneWay,
  { name: "workers-stay-small", from: { path: "^workers/" }, to: { path: "^lib/", pathNot: under(FOR_WORKERS) } },
  { name: "folder-is-in-no-layer", from: {}, to: { path: "^lib/", pathNot: under([...LAYERS, ...ENTRY_POINTS]) } },
  { name: "no-cycles", from: {}, to: { circular: true } },
];

export default {
  forbidden: rules.map((rule) => ({ ...rule, severity: "error" })),
  options: { includeOnly: "^(lib|workers|protocol)/", tsPreCompilationDeps: true },
};
