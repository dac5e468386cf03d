// On Linux a run has a /tmp of its own, because Java, Nx and others write there whatever TMPDIR says.

import { existsSync, lstatSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { accessTo } from "./access.ts";

export const TMP = "/tmp";
/** Not /tmp itself, so that emptying TMPDIR cannot delete a project that lives there. */
export const TMPDIR_NAME = "own";
const ENTRY = /(?<![\w.-])\/tmp\/[^/\\\s"'`:;,=|&<>()]+/g;

/**
 * Puts `folder` in the place of /tmp. An entry of the user's /tmp stays readable if it holds one of `paths` or the
 * path of a rule, or if one of `texts` names it.
 */
export function withOwnTmp(confinement: Confinement, folder: string, paths: string[], texts: string[]): Confinement {
  const { rules, overlays, env } = confinement;
  const ruled = rules.filter(({ access }) => access !== "none").map(({ path }) => path);
  const needed = [...paths, ...ruled, ...overlays, ...texts.flatMap((text) => text.match(ENTRY) ?? [])];
  const resolved = needed.map((path) => realPath(path));
  const needsUsersTmp = accessTo(TMP, rules) !== "read" || resolved.includes(TMP);
  if (process.platform !== "linux" || realPath(TMP) !== TMP || needsUsersTmp) return confinement;

  const kept: AccessRule[] = [];
  for (const entry of new Set([...needed, ...resolved].flatMap((path) => entryOf(path) ?? []))) {
    if (!existsSync(entry)) continue;
    const own = join(folder, relative(TMP, entry));
    const ownStats = lstatSync(own, { throwIfNoEntry: false });
    // Mounting a link would show its target at a second path, where no rule hides anything.
    if (lstatSync(entry).isSymbolicLink()) {
      if (!ownStats) symlinkSync(realPath(entry), own);
    } else if (!ownStats?.isSymbolicLink() && !ruled.includes(entry)) kept.push({ path: entry, access: "read" });
  }
  const variables = tmpVariables(join(TMP, TMPDIR_NAME));
  return { ...confinement, tmp: folder, rules: [...rules, ...kept], env: { ...env, ...variables } };
}

export function tmpVariables(folder: string): Record<string, string> {
  return { TMPDIR: folder, TMP: folder, TEMP: folder };
}

/** Where the file that a command sees at `path` really is, if that is in the run's own /tmp. */
export function inOwnTmp(path: string, { tmp, rules }: Confinement): string | undefined {
  if (!tmp || !isInside(TMP, path)) return undefined;
  const isUsers = rules.some((rule) => rule.access !== "none" && isInside(TMP, rule.path) && isInside(rule.path, path));
  return isUsers ? undefined : join(tmp, relative(TMP, path));
}

function entryOf(path: string): string | undefined {
  return /^\/tmp\/(?!\.\.?(\/|$))[^/]+/.exec(path)?.[0];
}
