import { tmpdir } from "node:os";
import { join } from "node:path";

/** Holds a run's temporary files and caches. The path is short, since that of a socket in it has a limit. */
export function sandboxFolder(runId: string): string {
  // The temporary folder's own path on macOS would use up half of that limit.
  const base = process.platform === "darwin" ? "/tmp" : tmpdir();
  return join(base, `pi-sandbox-${process.getuid?.()}`, runId.slice(0, 13));
}

/** The rules of a run that may write in the user's directory, for whichever process cleans up after it. */
export function rulesFile(runId: string): string {
  return join(sandboxFolder(runId), "rules.json");
}
