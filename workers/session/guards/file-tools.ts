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

/**
 * Holds the file tools to the role's path rules and the sandbox, keeps a worktree run from changing the parent's checkout, and makes
 * `edit` and `write` lock their file.
 */
export function guardFileTools(sdk: Sdk, session: AgentSession): void {
  wrapBeforeUse(session, FILE_TOOLS, (name, execute) => guarded(sdk, name, execute));
}

function guarded(sdk: Sdk, tool: string, execute: Execute): Execute {
  return async (id, args, signal, ...rest) => {
    const scope = currentScope();
    let given = args;
    const proceed = (): ReturnType<Execute> => execute(id, given, signal, ...rest);
    const { path = tool === "grep" ? "." : undefined } = args as { path?: unknown };
    if (!scope || typeof path !== "string") return proceed();
    const { job, link } = scope;
    if (tool === "read" && job.session.readsGit && path.startsWith(GIT_PREFIX))
      return readFromGit(sdk, { id, args: { ...(args as object), path }, signal, scope });
    const isChange = tool === "edit" || tool === "write";
    if (!isChange && !job.sandbox && !job.worktree && !job.session.selectors.some(({ files }) => files))
      return proceed();

    const resolved = await resolveToolPath(sdk, tool, path, job.cwd);
    const named = ownTmpFile(isChange ? "write" : "read", resolved, job) ?? resolved;
    if (named !== resolved) given = { ...(args as object), path: named };
    const own = !isChange && job.worktree && insteadOfOtherRuns(named, job.worktree);
    if (own) throw new Error(`${path} is in another run's worktree. Use ${own} in yours.`);
    if (tool === "grep") return withoutForbiddenLines(await proceed(), named, job);
    const rule = ruleAgainst(tool, named, job);
    if (rule) throw new Error(`Your role may not ${tool} ${path}, by its rule for "${rule}". Do not try another way.`);
    const refusal = sandboxRefusal(isChange ? "write" : "read", named, job);
    if (!isChange) return refusal ? Promise.reject(new Error(refusal)) : proceed();

    const file = realPath(named);
    const mapped = job.worktree && pathInWorktree(file, job.worktree);
    if (mapped) throw new Error(`${path} is in a checkout that you must not change. Use ${mapped} in your worktree.`);
    if (refusal) throw new Error(refusal);
    return link.withFileLock(file, signal, proceed);
  };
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

/** Maps a file in the parent's checkout, or in another run's worktree, to its path in this run's worktree. */
function pathInWorktree(file: string, worktree: NonNullable<Job["worktree"]>): string | undefined {
  const own = realPath(worktree.path);
  if (relativeInside(own, file) !== undefined) return undefined;
  const rest = relativeInside(realPath(worktree.parent), file);
  return fromOtherWorktree(file, own) ?? (rest && join(worktree.path, rest));
}

/** The file to read in place of one in another run's worktree. The parent's may be read, as the user's checkout may. */
function insteadOfOtherRuns(file: string, { path, parent }: NonNullable<Job["worktree"]>): string | undefined {
  return relativeInside(parent, file) === undefined ? fromOtherWorktree(file, path) : undefined;
}
