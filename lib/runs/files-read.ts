// The files that a run's answer rests on.

import { relative } from "node:path";
import type { Report } from "../../protocol/messages.ts";
import type { Checkout } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import { Redirects } from "../worktrees/redirects.ts";

const MOST_FILES = 1000;

export type FilesReport = Extract<Report, { type: "files" }>;

/** A file of a worktree stands for the user's. */
export function inUsersTerms(report: FilesReport, checkout: Checkout | undefined): FilesReport {
  if (!checkout) return report;
  const back = new Redirects([{ from: checkout.path, to: checkout.root }]);
  return { ...report, read: report.read.map(([file, version]) => [back.path(file) ?? file, version]) };
}

/** The version that the run saw first is the one that counts. */
export function noteFiles(record: RunRecord, { read, hasWritten }: FilesReport): void {
  if (hasWritten) record.hasWritten = true;
  const known = Object.entries(record.filesRead ?? {});
  const added = read.map(([file, version]) => [relative(record.cwd as string, file), version] as const);
  record.filesRead = Object.fromEntries([...known, ...added].slice(0, MOST_FILES).reverse());
}
