// Notes that tell a conversation's model what the user did with its runs. Any process can write them, Pi or not.

import { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import type { RunStatus } from "../domain/record.ts";
import { oneLine } from "../shared/text/plain.ts";
import { mask } from "../shared/text/secrets.ts";
import { clipMiddle } from "../shared/text/wording.ts";
import type { RunStore } from "./run-store.ts";

const MESSAGE_LIMIT = 2000;

export const CHANGE_ACTIONS = {
  apply: "applied the changes of",
  discard: "discarded the changes of",
  undo: "undone the last apply or discard of",
};

/** Lets the model of the run's conversation know what the user has done, and what they said to the run that `to` names. */
export function recordUserAction(
  { store, liveIds }: { store: RunStore; liveIds: string[] },
  { id, sessionId }: Pick<RunStatus, "id" | "sessionId">,
  action: string,
  said?: { to: string; message: string },
): void {
  // Only the process that executes a run is sure to know the credentials that must be masked.
  const message = said && liveIds.includes(said.to) && said.message.trim();
  const saying = message ? `, saying ${JSON.stringify(clipMiddle(mask(message), MESSAGE_LIMIT))}` : "";
  if (sessionId) leaveNote(store.folders.root, sessionId, `The user has ${action} subagent run ${id}${saying}.`);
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

function leaveNote(storageDir: string, sessionId: string, text: string): void {
  const path = notesPath(storageDir, sessionId);
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    appendFileSync(path, `${oneLine(text)}\n`, { mode: 0o600 });
  } catch {
    // Losing the note is harmless: the action succeeded, and inspecting the run shows it.
  }
}

function notesPath(storageDir: string, sessionId: string): string {
  return join(storageDir, "notes", `${encodeURIComponent(sessionId)}.txt`);
}
