// Notes that tell a conversation's model what the user did with its runs. Any process can write them, Pi or not.

import { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import type { RunStatus } from "../domain/record.ts";
import { oneLine } from "../text/plain.ts";

export const CHANGE_ACTIONS = {
  apply: "applied the changes of",
  discard: "discarded the changes of",
  undo: "undone the last apply or discard of",
};

function leaveNote(storageDir: string, sessionId: string, text: string): void {
  const path = notesPath(storageDir, sessionId);
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    appendFileSync(path, `${oneLine(text)}\n`, { mode: 0o600 });
  } catch {
    // Losing the note is harmless: the action succeeded, and inspecting the run shows it.
  }
}

export function takeUserActions(storageDir: string, sessionId: string): string[] {
  const path = notesPath(storageDir, sessionId);
  if (!existsSync(path)) return [];
  const taken = `${path}.${process.pid}`;
  renameSync(path, taken);
  const notes = readFileSync(taken, "utf8").split("\n").filter(Boolean);
  rmSync(taken);
  return notes;
}

function notesPath(storageDir: string, sessionId: string): string {
  return join(storageDir, "notes", `${encodeURIComponent(sessionId)}.txt`);
}

/** Lets the model of the run's conversation know what the user has done. */
export function recordUserAction(
  { installation }: { installation: { storageDir: string } },
  { id, sessionId }: Pick<RunStatus, "id" | "sessionId">,
  action: string,
): void {
  if (sessionId) leaveNote(installation.storageDir, sessionId, `The user has ${action} subagent run ${id}.`);
}
