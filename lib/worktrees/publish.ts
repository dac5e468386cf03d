// A run starts from a commit of the user's uncommitted files. `git push --all` would publish those, so no branch may hold
// that commit. The run's real history is kept under a private ref, and its branch gets a copy on top of the user's HEAD.

import type { Checkout, SavedWork } from "../shapes/checkout.ts";
import { type Git, withScratchIndex } from "./git.ts";

/** The subject of each commit that holds uncommitted files. */
export const SNAPSHOT_SUBJECT = "Uncommitted work when the subagent started";

/** The runs of a batch mostly ask about the same commit. */
let lastFound: { base: string; head: string } | undefined;

/** Keeps the real history from garbage collection. No default refspec names it. */
export function privateRef({ branch }: Pick<Checkout, "branch">): string {
  return `refs/subagents/${branch}`;
}

/** The user's own commit under a run's base. */
export async function headBelow(git: Git, base: string): Promise<string> {
  if (lastFound?.base === base) return lastFound.head;
  const line = await git.run(["log", "--max-count=1", "--no-show-signature", "--format=%P%x00%s", base, "--"]);
  const [parent, subject] = line.split("\0");
  const head = parent && subject === SNAPSHOT_SUBJECT ? await headBelow(git, parent) : base;
  lastFound = { base, head };
  return head;
}

/** The commit with all of a run's saved work, and whatever the user has added to its branch since. */
export async function resolveWork(git: Git, { branch, base, saved, published }: SavedWork): Promise<string> {
  const tip = await git.resolve(`refs/heads/${branch}`);
  if (!published || !saved) return tip ?? saved ?? base;
  if (!tip || tip === published) return saved;
  return git.commit(await withChanges(git, saved, [published, tip]), [saved, tip], "Add the commits from the branch");
}

/**
 * Copies the commits after `base` onto `head`. A copy has the files of `head`, except for those that the run has changed.
 * Resolves to the copy of each commit that differs from it.
 */
export async function copyHistory(git: Git, last: string, base: string, head: string): Promise<Map<string, string>> {
  const lines = async (...args: string[]): Promise<string[]> => (await git.run(args)).split("\n").filter(Boolean);
  const [hidden, own] = await Promise.all([
    lines("rev-list", base, `^${head}`),
    lines("rev-list", "--topo-order", "--reverse", last, `^${base}`, "--not", "--remotes"),
  ]);
  const copies = new Map(hidden.map((commit) => [commit, head]));
  for (const commit of own) {
    const [text, tree] = await Promise.all([
      git.run(["cat-file", "commit", commit]),
      withChanges(git, head, [base, commit]),
    ]);
    const field = (name: string): string[] =>
      text
        .split("\n\n", 1)
        .join()
        .match(new RegExp(`^${name} .*`, "gm")) ?? [];
    const parents = field("parent").map((line) => line.slice("parent ".length));
    const copied = [...new Set(parents.map((parent) => copies.get(parent) ?? parent))];
    if (copied.join() === parents.join() && text.startsWith(`tree ${tree}`)) continue;
    const header = [`tree ${tree}`, ...copied.map((parent) => `parent ${parent}`), ...field("(author|committer)")];
    const input = `${header.join("\n")}\n\n${text.split("\n\n").slice(1).join("\n\n")}\n`;
    copies.set(commit, await git.run(["hash-object", "-t", "commit", "-w", "--stdin"], { input }));
  }
  return copies;
}

/** The tree of `onto`, with each file that differs between two other commits as it is in the second. */
function withChanges(git: Git, onto: string, [from, to]: [from: string, to: string]): Promise<string> {
  return withScratchIndex(git.configured("core.quotePath=true"), async (scratch) => {
    // Quoted names, so that one which is not UTF-8 stays as it is.
    const [raw] = await Promise.all([
      scratch.run(["diff-tree", "-r", "--no-renames", "--ignore-submodules=none", from, to]),
      scratch.run(["read-tree", onto]),
    ]);
    const input = raw.replace(/^:\d+ (\d+) \w+ (\w+) \w+\t(.*)$/gm, "$1 $2\t$3");
    if (input) await scratch.run(["update-index", "--index-info"], { input: `${input}\n` });
    return scratch.run(["write-tree"]);
  });
}
