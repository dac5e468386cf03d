// A marker in a run's folder says that its conversation has not been told its outcome, so that pruning spares the run.

import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** The marker names the conversation's file. Without a file, the marker is removed. */
export function setUnreported(storageDir: string, id: string, sessionFile: string | undefined): void {
  const marker = markerOf(storageDir, id);
  if (sessionFile) writeFileSync(marker, sessionFile, { mode: 0o600 });
  else rmSync(marker, { force: true });
}

/** A conversation that has been deleted can never be told, so it holds no run back. */
export function isUnreported(storageDir: string, id: string): boolean {
  const marker = markerOf(storageDir, id);
  return existsSync(marker) && existsSync(readFileSync(marker, "utf8"));
}

function markerOf(storageDir: string, id: string): string {
  return join(storageDir, id, "unreported");
}
