import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import type { AgentSession, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { Job } from "../../protocol/job.ts";
import { currentScope } from "../containment/scope.ts";
import { wrapExecute } from "./pi-internals.ts";

const FILE_TOOLS = ["edit", "write"];

/** Makes `edit` and `write` lock the file, and keeps a worktree run from changing the parent's checkout. */
export function guardFileChanges(session: AgentSession): void {
  session.subscribe((event) => {
    if (event.type !== "tool_execution_start") return;
    // Wrap the tool just before it runs, since an extension may replace Pi's tool at any time.
    const tool = FILE_TOOLS.includes(event.toolName) ? session.getToolDefinition(event.toolName) : undefined;
    if (tool) wrapExecute(tool, guarded);
  });
}

function guarded(execute: ToolDefinition["execute"]): ToolDefinition["execute"] {
  return async (id, args, signal, ...rest) => {
    const scope = currentScope();
    const { path } = args as { path?: unknown };
    if (!scope || typeof path !== "string") return execute(id, args, signal, ...rest);
    const { cwd, worktree } = scope.job;
    const file = realPath(resolve(cwd, expandPath(path)));
    const mapped = worktree && pathInWorktree(file, worktree);
    if (mapped) throw new Error(`${path} is in a checkout that you must not change. Use ${mapped} in your worktree.`);
    return scope.link.withFileLock(file, signal, () => execute(id, args, signal, ...rest));
  };
}

/** Maps a file in the parent's checkout, or in another run's worktree, to its path in this run's worktree. */
function pathInWorktree(file: string, worktree: NonNullable<Job["worktree"]>): string | undefined {
  const own = realPath(worktree.path);
  if (relativeInside(own, file) !== undefined) return undefined;
  const rest =
    relativeInside(dirname(own), file)?.split(sep).slice(1).join(sep) ??
    relativeInside(realPath(worktree.parent), file);
  return rest && join(worktree.path, rest);
}

/** Normalises a path as Pi's tools do: Unicode spaces, a leading `@`, `file://` and `~`. */
export function expandPath(typed: string): string {
  const path = typed.replace(/[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g, " ").replace(/^@/, "");
  return path.startsWith("file://") ? fileURLToPath(path) : path.replace(/^~(?=$|[\\/])/, homedir);
}

/** Resolves symbolic links, even if the file does not exist yet. */
function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return dirname(path) === path ? path : join(realPath(dirname(path)), basename(path));
  }
}

/** Returns the path relative to the directory, or undefined if it is outside. */
function relativeInside(directory: string, path: string): string | undefined {
  const rest = relative(directory, path);
  return rest.split(sep)[0] === ".." || isAbsolute(rest) ? undefined : rest;
}
