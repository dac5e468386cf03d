// A scope is a list of globs for the files that a run may change. Every layer's scope holds, so none can loosen another.

import { posix } from "node:path";
import { Minimatch } from "minimatch";
import { SubagentError } from "../shared/errors.ts";
import { escapeGlob } from "../shared/input/globs.ts";
import type { Plan } from "./plan.ts";
import { mayUseWritingTools } from "./selectors.ts";

/** Those of the settings files and the role, and then the launch's own. */
export function scopesOf({ settings, verification }: Pick<Plan, "settings" | "verification">): string[][] {
  return [...(settings.scopes ?? []), ...(verification?.scope ? [verification.scope] : [])];
}

/** Throws if a scope would go unchecked. */
export function requireWorktreeForScope(plan: Plan): void {
  if (plan.repository || scopesOf(plan).length === 0) return;
  const remedy = "needs a worktree, where the run's changes can be told from yours. Give --worktree NAME (worktree)";
  if (plan.verification?.scope) throw new SubagentError("CONFIG_ERROR", `--scope (scope) ${remedy}.`);
  if (mayUseWritingTools(plan.session))
    throw new SubagentError(
      "CONFIG_ERROR",
      `The "scope" of the settings or the role ${remedy}, or only tools that read.`,
    );
}

/** `paths` are from the top of the repository. The globs are from `prefix`, unless they start with a slash. */
export function outsideScopes(paths: string[], scopes: string[][], prefix: string): string[] {
  const tests = scopes.map((globs) => {
    const allowed = globs.filter((glob) => !glob.startsWith("!")).map((glob) => matcherOf(glob, prefix));
    const excluded = globs.filter((glob) => glob.startsWith("!")).map((glob) => matcherOf(glob.slice(1), prefix));
    return (path: string): boolean =>
      (allowed.length === 0 || allowed.some((matches) => matches(path))) && !excluded.some((matches) => matches(path));
  });
  return paths.filter((path) => !tests.every((allows) => allows(path)));
}

/** A glob that matches a folder covers all that is in it. */
function matcherOf(glob: string, prefix: string): (path: string) => boolean {
  const fromTop = posix.resolve("/", escapeGlob(prefix), glob);
  const patterns = [fromTop, posix.join(fromTop, "**")].map((pattern) => new Minimatch(pattern, { dot: true }));
  return (path) => patterns.some((pattern) => pattern.match(`/${path}`));
}
