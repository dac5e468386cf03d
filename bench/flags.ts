// Replays a repository's latest commits through the rules that flag changes, each commit as one run.
// Usage: node bench/flags.ts REPOSITORY [VERIFY_COMMAND] [COUNT]

import { join, resolve } from "node:path";
import { flagsText } from "../lib/domain/changes/flags.ts";
import { Git, withScratchIndex } from "../lib/git/git.ts";
import { writePatch } from "../lib/git/patch.ts";
import { judge } from "../lib/worktrees/flags/judge.ts";

const [repository, command = "", count = "100"] = process.argv.slice(2);
if (!repository) throw new Error("Give the path of a repository, and optionally its verify command and a count.");

const git = new Git(resolve(repository));
const history = await git.run(["log", "--no-merges", "--min-parents=1", `--max-count=${count}`, "--format=%H %P %s"]);
const commits = history.split("\n");
const byReason = new Map<string, number>();
let flagged = 0;

await withScratchIndex(git, async (_, folder) => {
  const patch = join(folder, "changes.patch");
  for (const commit of commits) {
    const [saved = "", base = "", ...subject] = commit.split(" ");
    await writePatch(git, { from: base, to: saved, file: patch });
    const files = await git.changedFiles(base, saved);
    const flags = await judge({ git, base, saved, patch, files }, [{ command, directory: "" }]);
    if (flags.length === 0) continue;
    flagged++;
    for (const reason of new Set(flags.map((flag) => flag.reason)))
      byReason.set(reason, (byReason.get(reason) ?? 0) + 1);
    console.log(`${saved.slice(0, 8)} ${subject.join(" ")}\n  ${flagsText(flags)}`);
  }
});

console.log(`\n${flagged} of ${commits.length} commits up to ${commits[0]?.slice(0, 8)} are flagged.`);
for (const [reason, times] of byReason) console.log(`${String(times).padStart(5)}  ${reason}`);
