import module from "node:module";
import { pathToFileURL } from "node:url";
import { currentScope } from "./scope.ts";

const TAG = "?worktree=";
const entries = new Set<string>();

/**
 * Pi evaluates TypeScript again for each directory, but Node keeps a plain module for good, and with it whatever it
 * noted of `process.cwd()`. So a worktree run gets its own copy of these files, and of those that they import by path.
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
