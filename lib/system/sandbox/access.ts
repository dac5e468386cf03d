import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { isInside } from "../../shared/paths.ts";

const STRICTNESS = { write: 0, read: 1, none: 2 };
/** How the system and common tools word a refusal. A protected file cannot be replaced because it is "busy". */
const REFUSAL = /read-only file ?system|\bE(ROFS|ACCES|PERM|BUSY)\b|permission denied|not permitted|resource busy/i;
const MISSING = /no such file|ENOENT|not (set|found|defined)|unbound|missing|required/i;
const NO_NETWORK =
  /network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|could not resolve|name resolution|dns error/i;
/** How registries and git servers answer a request that lacks its credential. A private package may be "not found". */
const NO_CREDENTIAL =
  /\bE40[134]\b|ENEEDAUTH|_FETCH_40[134]|\b40[13]\b.{0,20}(unauthorized|forbidden|error)|authentication (failed|required)|could not read Username|unable to locate credentials|host key verification failed|failed to replace env/i;

export const HOW_TO_ALLOW =
  "The user can give back a credential's file with sandbox.allowRead or its variable with sandbox.allowEnv, and allow a write with sandbox.allowWrite.";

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
    "The user's git folders and Pi's settings are read-only. Credentials cannot be read.",
    HOW_TO_ALLOW,
    "Do not try another way. If the task needs more, say so in your answer.",
  ].join(" ");
}

/** What to add to a command's output if the sandbox may be why it failed. */
export function explainRefusal(output: string, confinement: Confinement, cwd: string): string | undefined {
  if (REFUSAL.test(output) || lacksCredential(output, confinement, cwd)) return describeLimits(confinement, cwd);
  if (confinement.network === "host" || !NO_NETWORK.test(output)) return undefined;
  return "You are in a sandbox with no network, which the user set and you cannot lift. Work with what is installed.";
}

/** A hidden folder looks empty and a withheld variable looks unset, so neither gives an error of its own. */
function lacksCredential(output: string, { rules, env }: Confinement, cwd: string): boolean {
  const complaints = output.split("\n").filter((line) => MISSING.test(line));
  const hidden = rules.filter(({ path, access }) => access === "none" && !isInside(path, cwd)).map(({ path }) => path);
  const withheld = Object.keys(env).filter((name) => env[name] === null);
  const isNamed = (name: string): boolean => complaints.some((line) => line.includes(name));
  return NO_CREDENTIAL.test(output) || [...hidden, ...withheld].some(isNamed);
}
