import module from "node:module";
import { pathToFileURL } from "node:url";
import { currentScope } from "./scope.ts";

const TAG = "?worktree=";
const entries = new Set<string>();

/**
 * Gives each worktree run its own copy of these modules and their relative imports. Pi re-evaluates TypeScript
 * for each directory, but Node caches JavaScript modules, along with any `process.cwd()` that they saved.
 */
export function importAfreshInWorktrees(paths: string[]): void {
  const isFirst = entries.size === 0;
  for (const path of paths) if (/\.m?js$/.test(path)) entries.add(pathToFileURL(path).href);
  if (!isFirst || entries.size === 0) return;
  // Bun has no such hooks.
  module.registerHooks?.({
    resolve(specifier, context, next) {
      const found = next(specifier, context);
      const job = currentScope()?.job;
      const isOwn = entries.has(found.url) || (specifier.startsWith(".") && context.parentURL?.includes(TAG));
      return job?.worktree && isOwn ? { ...found, url: found.url + TAG + job.runId } : found;
    },
  });
}
