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

/** Says why the command may not run, and which path to use instead. Undefined if the command is allowed. */
export async function refusalOf(command: string, worktree: Worktree, cwd: string): Promise<string | undefined> {
  const { path: own, root, commonDir } = worktree;
  const exempt = { from: own, to: own };
  // The user's git directory is protected like their files, so its exemption is dropped here.
  const given = (worktree.redirects ?? [{ from: root, to: own }]).filter(({ from }) => from !== commonDir);
  const redirects = new Redirects([...given, exempt]);
  const plain = command.replace(/(?<![\w/])~(?=\/)|\$HOME\b|\$\{HOME\}/g, homedir).replace(/\\(?= )|["']/g, "");
  const refuse = (named: string, instead: string): string =>
    `The command was not run, since ${clip(named)} is in a checkout that you must not change. Use ${clip(instead)} in your worktree.`;

  const realOwn = await realPath(own);
  for (const { word, path: named } of pathsNamedBy(command, cwd)) {
    // A path inside the worktree can lead out only through a link, and links to the checkout are redirected.
    const path = isInside(own, named) ? realOwn : await realPath(named);
    const instead = isInside(realOwn, path) ? undefined : (fromOtherWorktree(path, realOwn) ?? redirects.path(path));
    if (instead) return refuse(word, instead);
  }
  // The path may also be part of a word, as in a script that is given to an interpreter.
  const [other] = otherWorktreesIn(plain, own);
  if (other) return refuse(other, own);
  const named = redirects.list.find(({ from, to }) => from !== to && plain.includes(from));
  return named && redirects.text(plain) !== plain ? refuse(named.from, named.to) : undefined;
}

/** Follows links as far as the path exists. It is asynchronous because a model may name a path on a stalled mount. */
function realPath(path: string): Promise<string> {
  return realpath(path).catch(async () =>
    dirname(path) === path ? path : join(await realPath(dirname(path)), basename(path)),
  );
}
