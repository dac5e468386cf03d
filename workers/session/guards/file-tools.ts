import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import type { AgentSession, AgentToolResult, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { realPath, relativeInside } from "../../../lib/shared/paths.ts";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import { fromOtherWorktree } from "../../../lib/shared/worktree-paths.ts";
import type { Job } from "../../../protocol/job.ts";
import { currentScope } from "../../containment/scope.ts";
import { wrapBeforeUse } from "../pi-internals.ts";
import { ruleAgainst } from "./file-rules.ts";
import { GIT_PREFIX, readFromGit } from "./git-reads.ts";
import { ownTmpFile, sandboxRefusal } from "./sandbox.ts";
import { resolveToolPath } from "./tool-paths.ts";

const FILE_TOOLS = ["read", "grep", "edit", "write"];

type Execute = ToolDefinition["execute"];

/** A call's path as the model wrote it, and the file that it means. */
interface Target {
  path: string;
  file: string;
}

/**
 * Holds the file tools to the role's path rules and the sandbox, keeps a worktree run from changing files in the user's
 * checkout or another worktree, and makes `edit` and `write` lock their file.
 */
export function guardFileTools(sdk: Sdk, session: AgentSession): void {
  wrapBeforeUse(session, FILE_TOOLS, (name, execute) => guarded(sdk, name, execute));
}

function guarded(sdk: Sdk, tool: string, execute: Execute): Execute {
  return async (id, args, signal, ...rest) => {
    const scope = currentScope();
    const { path = tool === "grep" ? "." : undefined } = args as { path?: unknown };
    if (!scope || typeof path !== "string") return execute(id, args, signal, ...rest);
    const { job, link } = scope;
    if (tool === "read" && job.session.readsGit && path.startsWith(GIT_PREFIX))
      return readFromGit(sdk, { id, args: { ...(args as object), path }, signal, scope });
    const need = tool === "edit" || tool === "write" ? "write" : "read";
    if (need === "read" && !limitsReads(job)) return execute(id, args, signal, ...rest);

    const resolved = await resolveToolPath(sdk, tool, path, job.cwd);
    const file = ownTmpFile(need, resolved, job) ?? resolved;
    const given = file === resolved ? args : { ...(args as object), path: file };
    const proceed = (): ReturnType<Execute> => execute(id, given, signal, ...rest);
    const target = { path, file };
    if (need === "write") {
      checkRules(tool, target, job);
      checkIsOwnToChange(target, job);
      checkSandbox(need, target, job);
      return link.withFileLock(realPath(file), signal, proceed);
    }
    checkIsNotOtherRuns(target, job);
    if (tool === "grep") return withoutForbiddenLines(await proceed(), file, job);
    checkRules(tool, target, job);
    checkSandbox(need, target, job);
    return proceed();
  };
}

function limitsReads({ sandbox, worktree, session }: Job): boolean {
  return !!sandbox || !!worktree || session.selectors.some(({ files }) => files);
}

function checkRules(tool: string, { path, file }: Target, job: Job): void {
  const rule = ruleAgainst(tool, file, job);
  if (rule) throw new Error(`Your role may not ${tool} ${path}, by its rule for "${rule}". Do not try another way.`);
}

function checkSandbox(need: "read" | "write", { file }: Target, job: Job): void {
  const refusal = sandboxRefusal(need, file, job);
  if (refusal) throw new Error(refusal);
}

function checkIsOwnToChange({ path, file }: Target, { worktree }: Job): void {
  const mapped = worktree && pathInWorktree(realPath(file), worktree);
  if (mapped) throw new Error(`${path} is in a checkout that you must not change. Use ${mapped} in your worktree.`);
}

/** A parent run's worktree may be read, as the user's checkout may. */
function checkIsNotOtherRuns({ path, file }: Target, { worktree }: Job): void {
  if (!worktree || relativeInside(worktree.parent, file) !== undefined) return;
  const own = fromOtherWorktree(file, worktree.path);
  if (own) throw new Error(`${path} is in another run's worktree. Use ${own} in yours.`);
}

/** Each line of grep's output begins with its file's name, relative to the folder that was searched. */
function withoutForbiddenLines(result: AgentToolResult<unknown>, searched: string, job: Job): AgentToolResult<unknown> {
  const isFolder = statSync(searched, { throwIfNoEntry: false })?.isDirectory();
  const isAllowed = (line: string): boolean => {
    const name = /^(.+?)(?::\d+:|-\d+-) /.exec(line)?.[1];
    const file = name && (isFolder ? resolve(searched, name) : searched);
    return !file || !(ruleAgainst("read", file, job) ?? sandboxRefusal("read", file, job));
  };
  const allowedIn = (text: string): string =>
    text.split("\n").filter(isAllowed).join("\n") || "No matches in the files that you may read";
  const content = result.content.map((part) => (part.type === "text" ? { ...part, text: allowedIn(part.text) } : part));
  return { ...result, content, details: undefined };
}

/** Maps a file in the parent's directory, or in another run's worktree, to its path in this run's worktree. */
function pathInWorktree(file: string, worktree: NonNullable<Job["worktree"]>): string | undefined {
  const own = realPath(worktree.path);
  if (relativeInside(own, file) !== undefined) return undefined;
  const rest = relativeInside(realPath(worktree.parent), file);
  return fromOtherWorktree(file, own) ?? (rest && join(worktree.path, rest));
}
