// Keeps a worktree run's commands out of the user's checkout and other runs' worktrees. It guards against accidents: a
// command that builds the path as it runs is not seen.

import { realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { pathsNamedBy } from "../../shared/command-paths.ts";
import { isInside } from "../../shared/paths.ts";
import { clip } from "../../shared/text/wording.ts";
import { fromOtherWorktree, otherWorktreesIn } from "../../shared/worktree-paths.ts";
import { Redirects } from "../redirects.ts";

/** A path that a command must not use, and the one that it should. */
interface WrongPath {
  named: string;
  instead: string;
}

/** Says why the command may not run, and which path to use instead. Undefined if the command is allowed. */
export async function refusalOf(command: string, worktree: Worktree, cwd: string): Promise<string | undefined> {
  const { path: own, root, commonDir } = worktree;
  // The user's git directory is protected like their files, so its exemption is dropped here.
  const given = (worktree.redirects ?? [{ from: root, to: own }]).filter(({ from }) => from !== commonDir);
  const redirects = new Redirects([...given, { from: own, to: own }]);
  const wrong = (await amongWords(command, cwd, own, redirects)) ?? insideWords(command, own, redirects);
  if (!wrong) return undefined;
  return `The command was not run, since ${clip(wrong.named)} is in a checkout that you must not change. Use ${clip(wrong.instead)} in your worktree.`;
}

/** Looks at each word that is a path, and follows its links. */
async function amongWords(
  command: string,
  cwd: string,
  own: string,
  redirects: Redirects,
): Promise<WrongPath | undefined> {
  const realOwn = await realPath(own);
  for (const { word, path: named } of pathsNamedBy(command, cwd)) {
    // A path inside the worktree can lead out only through a link, and links to the checkout are redirected.
    if (isInside(own, named)) continue;
    const path = await realPath(named);
    if (isInside(realOwn, path)) continue;
    const instead = fromOtherWorktree(path, realOwn) ?? redirects.path(path);
    if (instead) return { named: word, instead };
  }
  return undefined;
}

/** Looks for a path that is only part of a word, as in a script that is given to an interpreter. */
function insideWords(command: string, own: string, redirects: Redirects): WrongPath | undefined {
  const expanded = command.replace(/(?<![\w/])~(?=\/)|\$HOME\b|\$\{HOME\}/g, homedir);
  const unquoted = expanded.replace(/\\(?= )|["']/g, "");
  const [other] = otherWorktreesIn(unquoted, own);
  if (other) return { named: other, instead: own };
  if (redirects.text(unquoted) === unquoted) return undefined;
  const redirect = redirects.list.find(({ from, to }) => from !== to && unquoted.includes(from));
  return redirect && { named: redirect.from, instead: redirect.to };
}

/** Follows links as far as the path exists. It is asynchronous because a model may name a path on a stalled mount. */
function realPath(path: string): Promise<string> {
  return realpath(path).catch(async () =>
    dirname(path) === path ? path : join(await realPath(dirname(path)), basename(path)),
  );
}
