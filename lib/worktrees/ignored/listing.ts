import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Confinement } from "../../../protocol/sandbox.ts";
import { isHiddenBy, withPlainUrls } from "../../git/config-credentials.ts";
import { decodePath } from "../../git/file-names.ts";
import { Git, MODES } from "../../git/git.ts";
import { isInstallRecord, isLockfile } from "../file-kinds.ts";
import { runFileTask } from "./client.ts";

/** A status in the output of `git ls-files -t`. */
const LEFT_OUT_OF_SPARSE_CHECKOUT = "S";

export interface WorktreeFiles {
  /** What git has checked out in the worktree. */
  tracked: string[];
  /** What git ignores in the source. A directory stands for all that is in it. */
  ignored: string[];
  /** The index entries of the tracked lockfiles. */
  lockfiles: string[];
  /** The index entries of the `.gitattributes` files. */
  attributes: string[];
  /** Whether a tracked file could lead to the source: a link, a submodule or a record of an installation. */
  mayLeadBack: boolean;
}

/** Lists the files of a worktree and its source. It also checks out each submodule that the source has initialised. */
export async function listFiles(git: Git, source: string, sandbox?: Confinement): Promise<WorktreeFiles> {
  const [entries, ignored] = await Promise.all([
    git.list(["ls-files", "-z", "-t", "--stage"], { encoding: "latin1" }),
    listIgnored(new Git(source)),
  ]);
  const files: WorktreeFiles = { tracked: [".git"], ignored, lockfiles: [], attributes: [], mayLeadBack: false };
  for (const entry of entries) {
    const [status, mode = "", commit = ""] = entry.split(" ", 3);
    if (status === LEFT_OUT_OF_SPARSE_CHECKOUT) continue;
    const path = decodePath(entry.slice(entry.indexOf("\t") + 1));
    if (isLockfile(path)) files.lockfiles.push(entry);
    if (path.endsWith(".gitattributes")) files.attributes.push(entry);
    if (mode === MODES.link || mode === MODES.submodule || isInstallRecord(path)) files.mayLeadBack = true;
    if (mode !== MODES.submodule) {
      files.tracked.push(path);
      continue;
    }
    const inner = await checkOutSubmodule(join(git.cwd, path), join(source, path), commit, sandbox);
    files.lockfiles.push(entry);
    for (const kind of ["tracked", "ignored"] as const)
      for (const innerPath of inner[kind]) files[kind].push(`${path}/${innerPath}`);
  }
  return files;
}

/** Lists the paths that git ignores. An ignored directory is listed without its contents. */
export async function listIgnored(git: Git): Promise<string[]> {
  return outermost(await git.list(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]));
}

/** Clones a submodule from the user's copy, with no network. If that lacks the commit, the directory stays empty. */
async function checkOutSubmodule(
  path: string,
  source: string,
  commit: string,
  sandbox: Confinement | undefined,
): Promise<Pick<WorktreeFiles, "tracked" | "ignored">> {
  await runFileTask("emptyDirectory", path);
  const original = new Git(source);
  if (!existsSync(join(source, ".git")) || !(await original.resolve(`${commit}^{commit}`)))
    return { tracked: [".git"], ignored: [] };
  const git = new Git(path);
  await git
    .configured("protocol.file.allow=always")
    .run(["clone", "-q", "--shared", "--no-checkout", "--", source, "."]);
  // A push must not reach the user's copy.
  const url = await remoteOf(original, sandbox);
  await git.run(url ? ["config", "remote.origin.url", url] : ["config", "--unset", "remote.origin.url"]);
  await git.run(["checkout", "--quiet", "--detach", commit]);
  return listFiles(git, source, sandbox);
}

async function remoteOf(git: Git, sandbox: Confinement | undefined): Promise<string> {
  const url = await git.run(["config", "remote.origin.url"], { allow: 1 });
  if (!sandbox || withPlainUrls(url) === url) return url;
  const file = await git.run(["rev-parse", "--path-format=absolute", "--git-path", "config"]);
  return isHiddenBy(sandbox, file) ? withPlainUrls(url) : url;
}

/** Drops the paths that are inside a listed directory, since git may list both a directory and its contents. */
function outermost(sorted: string[]): string[] {
  const paths: string[] = [];
  let directory: string | undefined;
  for (const path of sorted) {
    if (directory && path.startsWith(directory)) continue;
    if (path.endsWith("/")) directory = path;
    paths.push(path.replace(/\/$/, ""));
  }
  return paths;
}
