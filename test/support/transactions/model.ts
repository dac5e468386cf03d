// What apply, undo, discard and prune promise, in terms of plain data. It knows nothing of how they work.
import { isDeepStrictEqual } from "node:util";
import type { ChangeOutcome } from "../../../lib/index.ts";
import type { File, Files } from "./files.ts";
import { type CheckoutName, PROJECT, RUN_NAMES, RUNS, type RunName } from "./project.ts";

/** The outcomes that would be right. There are several only where nothing is done, and the word is all that differs. */
export type Allowed = ChangeOutcome["outcome"][];

interface Application {
  checkout: CheckoutName;
  branch: string;
  /** Absent if the changes were there already, so that undo has nothing to reverse. */
  write?: { before: Files; after: Files };
}

interface Run {
  /** At most one for each branch, with the latest last. */
  applications: Application[];
  isDiscarded: boolean;
  isOnBranch: boolean;
}

export interface Model {
  files: Record<CheckoutName, Files>;
  /** The branch that each checkout is on. No branch is ever used by both. */
  branches: Record<CheckoutName, string>;
  /** By branch, the files of its last commit. A branch that the user has not committed to has no run's changes. */
  committed: Record<string, Files>;
  runs: Record<RunName, Run>;
}

export function newModel(files: Model["files"], branches: Model["branches"]): Model {
  const runs = RUN_NAMES.map((name) => [name, { applications: [], isDiscarded: false, isOnBranch: false }]);
  return { files, branches, committed: {}, runs: Object.fromEntries(runs) };
}

export function apply(model: Model, name: RunName, checkout: CheckoutName): Allowed {
  const run = model.runs[name];
  if (run.isDiscarded) return ["skipped"];
  const files = model.files[checkout];
  const branch = model.branches[checkout];
  const before = { ...files };
  const outcome = merge(files, name);
  if (outcome === "applied") {
    const others = run.applications.filter((application) => application.branch !== branch);
    run.applications = [...others, { checkout, branch, write: { before, after: { ...files } } }];
  }
  if (outcome === "already" && !run.applications.some((application) => application.checkout === checkout))
    run.applications.push({ checkout, branch });
  return [outcome];
}

/** `branch` begins as the files of HEAD. */
export function applyToBranch(model: Model, name: RunName, branch: Files): Allowed {
  const run = model.runs[name];
  if (run.isDiscarded) return ["skipped"];
  const outcome = merge(branch, name);
  if (outcome !== "refused") run.isOnBranch = true;
  return outcome === "already" ? ["already", "applied"] : [outcome];
}

/** The caller is always in the project. */
export function undo(model: Model, name: RunName, into: CheckoutName | undefined): Allowed {
  const run = model.runs[name];
  if (run.isDiscarded) {
    run.isDiscarded = false;
    return ["undone"];
  }
  const application = applicationToUndo(model, run, into);
  if (!application) return ["unchanged", "skipped"];
  const { checkout, branch, write } = application;
  const files = model.files[checkout];
  const staysOnItsBranch = branch !== model.branches[checkout] && isPresent(model.committed[branch] ?? PROJECT, name);

  if (write) {
    if (!isPresent(files, name)) return ["refused"];
    for (const { path, reverse } of RUNS[name]) {
      const isUntouched = isDeepStrictEqual(files[path], write.after[path]);
      put(files, path, isUntouched ? write.before[path] : reverse(files[path] as File));
    }
  } else {
    if (isPresent(files, name)) return ["skipped"];
    // Otherwise the user has taken the changes out, and only the record is left to undo.
    if (staysOnItsBranch) return ["refused"];
  }
  if (!staysOnItsBranch) run.applications = run.applications.filter((other) => other !== application);
  return ["undone"];
}

export function discard(model: Model, name: RunName): Allowed {
  const run = model.runs[name];
  if (run.isDiscarded) return ["already"];
  run.isDiscarded = true;
  return ["discarded"];
}

/** Otherwise the run has the only copy of changes that the user has yet to decide on. */
export function mayBePruned(model: Model, name: RunName): boolean {
  const { applications, isDiscarded, isOnBranch } = model.runs[name];
  return applications.length > 0 || isDiscarded || isOnBranch;
}

/** What the run's `changes` should show. */
export function statusOf(model: Model, name: RunName): "discarded" | "applied" | "unapplied" {
  const { applications, isDiscarded } = model.runs[name];
  if (isDiscarded) return "discarded";
  return applications.length > 0 ? "applied" : "unapplied";
}

/** In the named checkout, or else the caller's, or else the latest. There, the current branch's comes first. */
function applicationToUndo(
  model: Model,
  { applications }: Run,
  into: CheckoutName | undefined,
): Application | undefined {
  const isInProject = applications.some(({ checkout }) => checkout === "project");
  const chosen = into ?? (isInProject ? "project" : applications.at(-1)?.checkout);
  const here = applications.filter(({ checkout }) => checkout === chosen);
  return here.find(({ checkout, branch }) => branch === model.branches[checkout]) ?? here.at(-1);
}

function merge(files: Files, name: RunName): "applied" | "already" | "refused" {
  if (isPresent(files, name)) return "already";
  if (RUNS[name].some(({ path, stateIn }) => stateIn(files[path]) === "conflict")) return "refused";
  for (const { path, make } of RUNS[name]) put(files, path, make(files[path] as File));
  return "applied";
}

function isPresent(files: Files, name: RunName): boolean {
  return RUNS[name].every(({ path, stateIn }) => stateIn(files[path]) === "present");
}

function put(files: Files, path: string, file: File | undefined): void {
  if (file) files[path] = file;
  else delete files[path];
}
