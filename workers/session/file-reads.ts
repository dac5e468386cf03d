// Tells the host which files an answer rests on, so that a batch can run the task again when one of them changes.

import { glob, stat } from "node:fs/promises";
import { resolve, sep } from "node:path";
import type { ExtensionAPI, ToolResultEvent } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../protocol/errors.ts";
import { fileVersion, NO_FILE } from "../../protocol/file-version.ts";
import type { Job } from "../../protocol/job.ts";
import type { HostLink } from "../host-link.ts";
import { expandPath, FILE_TOOLS } from "./file-changes.ts";

const MOST_FILES_A_CALL = 200;

/** A file counts as read if a tool call names it, or if `grep` shows a line of it. */
export function reportFileReads(pi: ExtensionAPI, job: Job, link: HostLink): void {
  const { cwd } = job;
  const versionsOf = (files: string[]): Promise<[file: string, version: string][]> =>
    Promise.all(
      [...new Set(files)]
        .slice(0, MOST_FILES_A_CALL)
        .map(async (file) => [file, await fileVersion(await originalOf(file, job))]),
    );
  const before = new Map<string, [file: string, version: string][]>();

  pi.on("tool_call", async ({ toolCallId, input }) => {
    before.set(toolCallId, await versionsOf(await filesNamedBy(input, cwd)));
  });
  pi.on("tool_result", async (event) => {
    const { toolCallId, toolName, isError } = event;
    const named = before.get(toolCallId) ?? [];
    before.delete(toolCallId);
    const after = new Map(toolName === "read" ? named : await versionsOf(named.map(([file]) => file)));
    const hasWritten =
      (FILE_TOOLS.includes(toolName) && !isError) || named.some(([file, was]) => after.get(file) !== was);
    // That a file was missing is part of the answer too. Most of a command's words, though, are no paths at all.
    const read = [...named, ...(await versionsOf(filesShownBy(event, cwd)))].filter(
      ([, version]) => version !== NO_FILE || toolName === "read",
    );
    if (read.length > 0 || hasWritten) await link.report({ type: "files", read, hasWritten });
  });
}

/**
 * A worktree's copy may differ from the user's file, whose paths were redirected. The user's stands in for it, unless they
 * have changed theirs since the run began.
 */
async function originalOf(file: string, { worktree, task }: Job): Promise<string> {
  if (!worktree || !file.startsWith(worktree.path + sep)) return file;
  const original = worktree.parent + file.slice(worktree.path.length);
  const changedAt = (await stat(original).catch(ignore))?.ctimeMs ?? 0;
  return changedAt < task.since ? original : file;
}

async function filesNamedBy({ path, command }: { path?: unknown; command?: unknown }, cwd: string): Promise<string[]> {
  const words = typeof command === "string" ? (command.match(/"[^"]*"|'[^']*'|[^\s;|&<>()="']+/g) ?? []) : [];
  const files = typeof path === "string" ? [resolve(cwd, expandPath(path))] : [];
  for (const word of words.slice(0, MOST_FILES_A_CALL)) {
    // A pattern that searches every directory could take longer than the command.
    const isPattern = /^[^"'*]*\*[^*]*$/.test(word);
    if (isPattern) for await (const match of glob(word, { cwd })) files.push(resolve(cwd, match));
    else files.push(resolve(cwd, word.replace(/^["']|["']$/g, "")));
  }
  return files;
}

/** Both the tool and the command begin each line with the file's name and a colon. */
function filesShownBy({ toolName, input, content }: ToolResultEvent, cwd: string): string[] {
  if (toolName !== "grep" && !/\b(grep|rg)\b/.test(String(input.command))) return [];
  const searched = resolve(cwd, typeof input.path === "string" ? expandPath(input.path) : ".");
  const text = content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
  return (text.match(/^[^:\n]+/gm) ?? []).map((name) => resolve(searched, name));
}
