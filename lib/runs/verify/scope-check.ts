import { posix } from "node:path";
import { outsideScopes } from "../../config/scope.ts";
import { oneLine } from "../../shared/text/plain.ts";
import { clip } from "../../shared/text/wording.ts";
import type { WorkSoFar } from "../../worktrees/save/work-so-far.ts";

const MOST_FILES_SHOWN = 50;
const SCOPE_LIMIT = 2000;

/** Names the scope and the changed files outside it, if there are any. `prefix` is the run's directory in the worktree. */
export function scopeProblem({ paths, installed }: WorkSoFar, scopes: string[][], prefix: string): string | undefined {
  const outside = outsideScopes(paths, scopes, prefix).filter((path) => !installed.includes(path));
  if (outside.length === 0) return undefined;
  const files = outside.slice(0, MOST_FILES_SHOWN).map((path) => oneLine(posix.relative(`/${prefix}`, `/${path}`)));
  if (outside.length > files.length) files.push(`and ${outside.length - files.length} more`);
  const scope = clip(oneLine(scopes.map((globs) => globs.join(",")).join(" and also ")), SCOPE_LIMIT);
  return [`Scope: ${scope}`, "Outside it:", ...files].join("\n").toWellFormed();
}
