import { existsSync } from "node:fs";
import { cp, open, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { ignore, SubagentError } from "../../protocol/errors.ts";
import { RUN_MARKER } from "../../protocol/process-id.ts";
import type { Checkout } from "../shapes/checkout.ts";
import type { WorktreeSetup } from "../shapes/options.ts";
import { environmentIn } from "./environment.ts";
import { Git, nulSeparated } from "./git.ts";
import { gitStatus, workingTree } from "./snapshot.ts";

const COPIED_LIST = "copied-files";
const OUTPUT_SHOWN = 1000;

interface Context {
  runId: string;
  folder: string;
  signal: AbortSignal;
}

/** Makes a new worktree usable. `parent` is git in the parent's tree, which has the files to copy unless `from` does. */
export async function runSetup(
  parent: Git,
  checkout: Checkout,
  { copy = [], command, from }: WorktreeSetup & { from?: string },
  context: Context,
): Promise<Checkout["setUp"]> {
  if (copy.length > 0) {
    const globs = copy.map((glob) => (glob.startsWith("!") ? `:(exclude,glob)${glob.slice(1)}` : `:(glob)${glob}`));
    const source = from ? new Git(from) : parent;
    const files = await source.list(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", ...globs]);
    await writeFile(join(context.folder, COPIED_LIST), nulSeparated(files), { mode: 0o600 });
    for (const file of files) {
      context.signal.throwIfAborted();
      await cp(join(source.cwd, file), join(checkout.path, file), { recursive: true, verbatimSymlinks: true });
    }
  }
  if (!command) return undefined;
  const git = parent.inside(checkout);
  const before = await git.run(["rev-parse", "HEAD^{tree}"]);
  await runCommand(command, checkout, context);
  return { before, after: await workingTree(git), repositories: (await gitStatus(git)).repositories };
}

/** Takes what the set-up did out of this index, and leaves what the agent did on top of it. False if it did nothing. */
export async function undoSetup(git: Git, { setUp }: Checkout, folder: string): Promise<boolean> {
  const hasCopied = existsSync(join(folder, COPIED_LIST));
  if (hasCopied) {
    await git.run(["update-index", "--force-remove", "-z", "--stdin"], {
      input: await readFile(join(folder, COPIED_LIST), "utf8"),
    });
  }
  if (!setUp || setUp.before === setUp.after) return hasCopied;
  const edited = new Set(await git.changedFiles(setUp.after, await git.run(["write-tree"])));
  const restored: string[] = [];
  for (const { path, before } of await git.differences(setUp.before, setUp.after)) {
    if (!edited.has(path)) {
      restored.push(`${before.mode} ${before.object}\t${path}`);
      continue;
    }
    // Where both changed the same lines, the file stays as the agent left it.
    const patch = join(folder, "set-up.patch");
    await git.writePatch(setUp.after, setUp.before, patch, [path]);
    await git.run(["apply", "--cached", "--whitespace=nowarn", patch]).catch(ignore);
    await rm(patch);
  }
  await git.run(["update-index", "-z", "--index-info"], { input: nulSeparated(restored) });
  return true;
}

async function runCommand(command: string, checkout: Checkout, { runId, folder, signal }: Context): Promise<void> {
  const logPath = join(folder, "set-up.log");
  // A file, not a pipe, which a server that the command starts would hold open.
  const log = await open(logPath, "w", 0o600);
  const result = await execa(command, {
    shell: true,
    cwd: checkout.path,
    env: { ...environmentIn(checkout), [RUN_MARKER]: runId },
    extendEnv: false,
    stdio: ["ignore", log.fd as 1, log.fd as 2],
    cancelSignal: signal,
    forceKillAfterDelay: 500,
    reject: false,
  }).finally(() => log.close());
  if (!result.failed) return;
  const output = (await readFile(logPath, "utf8")).slice(-OUTPUT_SHOWN).trim();
  throw new SubagentError(
    "WORKTREE_FAILED",
    `worktreeSetup.command failed. ${result.shortMessage}\n${output}\nCorrect it in pi-subagent-pool.json.`,
  );
}
