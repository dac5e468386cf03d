// Matches files against a role's path rules, such as `edit: { "**/*.key": deny }`.

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, sep } from "node:path";
import { minimatch } from "minimatch";
import { realPath, relativeInside } from "../../../lib/shared/paths.ts";
import type { FileRule, Job } from "../../../protocol/job.ts";

/** The pattern that forbids this use of the file, if any. Both the path as named and its real path must pass. */
export function ruleAgainst(tool: string, named: string, job: Job): string | undefined {
  for (const { files = [] } of job.session.selectors) {
    const rules = files.filter((rule) => rule.tool === tool);
    for (const file of rules.length > 0 ? new Set([named, realPath(named)]) : []) {
      const last = rules.findLast((rule) => matches(rule, file, job));
      if (last && !last.allows) return last.pattern;
    }
  }
  return undefined;
}

/**
 * Claude Code reads a pattern as `.gitignore` does, while in opencode `*` also matches `/`. So a rule allows only what
 * both readings match, and denies what either does.
 */
function matches({ pattern, allows }: FileRule, file: string, { cwd, worktree }: Job): boolean {
  if (/^\*+$/.test(pattern)) return true;
  const glob = pattern
    .replace(/^(~|\$HOME)(?=\/)/, () => slashed(homedir()))
    .replace(/^\/\//, "/")
    .replace(/^\.\/|\/$/g, "");
  const roots = [cwd, repositoryRoot(cwd), ...(worktree && !allows ? [worktree.parent] : [])];
  const inProject = roots.flatMap((root) => [root, realPath(root)].flatMap((it) => relativeInside(it, file) ?? []));
  // A leading slash is the project's root in Claude Code, and the disk's in opencode.
  const paths = inProject.flatMap((path) => [path, `/${path}`]);
  if (!allows || glob.startsWith("/")) paths.push(file);

  const anchored = glob.includes("/") || (allows && pattern.startsWith("./")) ? glob : `**/${glob}`;
  const options = { dot: true, nocase: !allows, nonegate: true, nocomment: true };
  const escaped = glob.replace(/[\\^$.+()[\]{}|]/g, "\\$&");
  const wildcard = new RegExp(`^${escaped.replaceAll("?", ".").replace(/\*+/g, ".*")}(/.*)?$`, "is");
  const asGitignore = (path: string): boolean =>
    [anchored, `${anchored}/**`].some((it) => minimatch(path, it, options));
  const readings = [asGitignore, (path: string) => wildcard.test(path)].map((reading) =>
    paths.map(slashed).some(reading),
  );
  return allows ? readings.every(Boolean) : readings.some(Boolean);
}

function repositoryRoot(cwd: string): string {
  for (let folder = cwd; folder !== dirname(folder); folder = dirname(folder))
    if (existsSync(join(folder, ".git"))) return folder;
  return cwd;
}

function slashed(path: string): string {
  return path.replaceAll(sep, "/");
}
