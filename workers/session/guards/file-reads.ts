// Tells the host which files an answer depends on, so that a batch can rerun the task when one of them changes.

import { glob, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { resolve, sep } from "node:path";
import type { ExtensionAPI, ToolResultEvent } from "@earendil-works/pi-coding-agent";
import { pathsNamedBy } from "../../../lib/shared/command-paths.ts";
import { ignore } from "../../../lib/shared/errors.ts";
import { fileVersion, NO_FILE } from "../../../lib/shared/file-version.ts";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import type { Job } from "../../../protocol/job.ts";
import type { HostLink } from "../../host-link.ts";
import { resolveToolPath } from "./tool-paths.ts";

const MAX_FILES_PER_CALL = 200;

type Versions = [file: string, version: string][];

/** A file counts as read if a tool call names it, or if `grep` shows a line of it. */
export function reportFileReads(sdk: Sdk, pi: ExtensionAPI, job: Job, link: HostLink): void {
  const { cwd } = job;
  const versionsOf = (files: string[]): Promise<Versions> =>
    Promise.all(
      [...new Set(files)]
        .slice(0, MAX_FILES_PER_CALL)
        .map(async (file) => [file, await fileVersion(await originalOf(file, job))]),
    );
  const calls = new Map<string, { path: string | undefined; named: string[]; before: Versions }>();
  const readSoFar = new Set<string>();
  /** Files that the run wrote itself, which do not count as inputs. */
  const written = new Set<string>();
  // Writing to the temporary directory does not count as changing a file.
  const isLasting = (file: string): boolean => file.startsWith(cwd + sep) || !file.startsWith(tmpdir() + sep);

  pi.on("tool_call", async ({ toolCallId, toolName, input }) => {
    const { path: typed, command } = input as { path?: unknown; command?: unknown };
    const path = typeof typed === "string" ? await resolveToolPath(sdk, toolName, typed, cwd) : undefined;
    const named = [...(path ? [path] : []), ...(await filesNamedBy(command, cwd))];
    // A script or a formatter may change a file that its command does not name.
    calls.set(toolCallId, {
      path,
      named,
      before: await versionsOf([...named, ...("command" in input ? readSoFar : [])]),
    });
  });
  pi.on("tool_result", async (event) => {
    const { toolCallId, toolName } = event;
    const { path = cwd, named = [], before = [] } = calls.get(toolCallId) ?? {};
    calls.delete(toolCallId);
    const after = new Map(toolName === "read" ? before : await versionsOf(before.map(([file]) => file)));
    const hasWritten = before.some(([file, version]) => after.get(file) !== version && isLasting(file));
    const unchanged = before.filter(([file, version]) => named.includes(file) && after.get(file) === version);
    // A `read` of a missing file counts as an input. Other missing paths do not: most words of a command are not paths.
    const read = [...unchanged, ...(await versionsOf(filesShownBy(event, path)))].filter(
      ([file, version]) => (version !== NO_FILE || toolName === "read") && !written.has(file),
    );
    for (const [file, version] of before) if (after.get(file) !== version) written.add(file);
    for (const [file] of read) readSoFar.add(file);
    if (read.length > 0 || hasWritten) await link.report({ type: "files", read, hasWritten });
  });
}

/** Path redirection can alter a worktree's copy, so use the user's original unless it changed during the run. */
async function originalOf(file: string, { worktree }: Job): Promise<string> {
  if (!worktree || !file.startsWith(worktree.path + sep)) return file;
  const original = worktree.parent + file.slice(worktree.path.length);
  // If the original cannot be reached, its version says so.
  const changedAt = (await stat(original).catch(ignore))?.ctimeMs ?? 0;
  return changedAt < worktree.startedAt ? original : file;
}

async function filesNamedBy(command: unknown, cwd: string): Promise<string[]> {
  const files: string[] = [];
  for (const named of typeof command === "string" ? pathsNamedBy(command, cwd) : []) {
    if (!named.isPattern) files.push(named.path);
    // A pattern that searches many directories could take longer than the command.
    else if (named.word.split("*").length <= 2) for await (const match of glob(named.path)) files.push(match);
  }
  return files;
}

/** Lists the files in grep's output. Both the tool and the command begin each line with a file name and a colon. */
function filesShownBy({ toolName, input, content }: ToolResultEvent, searched: string): string[] {
  if (toolName !== "grep" && !/\b(grep|rg)\b/.test(String(input.command))) return [];

  const text = content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
  return (text.match(/^[^:\n]+/gm) ?? []).map((name) => resolve(searched, name));
}
