// Records which files a run has read, and so which files its answer depends on.

import { relative } from "node:path";
import type { Report } from "../../protocol/messages.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import type { RunRecord } from "../domain/record.ts";
import { Redirects } from "../worktrees/redirects.ts";

const MAX_FILES = 1000;

export type FilesReport = Extract<Report, { type: "files" }>;

/** Maps paths in the run's worktree to the same paths in the user's checkout. */
export function withUserPaths(report: FilesReport, worktree: Worktree | undefined): FilesReport {
  if (!worktree) return report;
  const back = new Redirects([{ from: worktree.path, to: worktree.root }]);
  return { ...report, read: report.read.map(([file, version]) => [back.path(file) ?? file, version]) };
}

/** If the run reads a file more than once, the record keeps the first version. */
export function recordFiles(record: RunRecord, { read, hasWritten }: FilesReport): void {
  if (hasWritten) record.hasWritten = true;
  const known = Object.entries(record.filesRead ?? {});
  const added = read.map(([file, version]) => [relative(record.cwd as string, file), version] as const);
  record.filesRead = Object.fromEntries([...known, ...added].slice(0, MAX_FILES).reverse());
}
