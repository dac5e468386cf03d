import type { AccessRule, Confinement } from "../../protocol/sandbox.ts";
import { isInside } from "../shared/paths.ts";

const STRICTNESS = { write: 0, read: 1, none: 2 };
/** How the system and common tools word a refusal. A protected file cannot be replaced because it is "busy". */
const REFUSAL = /read-only file ?system|\bE(ROFS|ACCES|PERM|BUSY)\b|permission denied|not permitted|resource busy/i;
const NO_NETWORK =
  /network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|could not resolve|name resolution|dns error/i;

/** The rules in an order in which the last that matches wins. */
export function inOrder(rules: AccessRule[]): AccessRule[] {
  return rules.toSorted((a, b) => a.path.length - b.path.length || STRICTNESS[a.access] - STRICTNESS[b.access]);
}

/** `path` must have no links. */
export function accessTo(path: string, rules: AccessRule[]): AccessRule["access"] {
  return inOrder(rules).findLast((rule) => isInside(rule.path, path))?.access ?? "read";
}

/** Tells a model what it may do, so that it stops trying what it may not. */
export function describeLimits({ rules, env }: Confinement, cwd: string): string {
  const project = accessTo(cwd, rules) === "write" ? `in ${cwd}` : "nothing in the project";
  return [
    `You are in a sandbox, which the user set and you cannot lift. You may write ${project}, and temporary files in $TMPDIR (${env.TMPDIR}).`,
    "The user's git hooks and configuration, and Pi's settings, are read-only. Credentials cannot be read.",
    "Do not try another way. If the task needs more, say so in your answer.",
  ].join(" ");
}

/** What to add to a command's output if the sandbox may be why it failed. */
export function explainRefusal(output: string, confinement: Confinement, cwd: string): string | undefined {
  if (REFUSAL.test(output)) return describeLimits(confinement, cwd);
  if (confinement.network === "host" || !NO_NETWORK.test(output)) return undefined;
  return "You are in a sandbox with no network, which the user set and you cannot lift. Work with what is installed.";
}
