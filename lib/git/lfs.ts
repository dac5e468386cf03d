// Git stores only a pointer to a Git LFS file. These functions let the file's content travel with a commit.
import { createHash, randomUUID } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { appendFile, copyFile, mkdir, readdir, rename, rm, symlink } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Worktree } from "../domain/changes/worktree.ts";
import { Git, MODES } from "./git.ts";

/** A commit on top of `commit` whose files are the LFS objects that it adds to `basis`. Undefined if there are none. */
export async function withLfsObjects(git: Git, commit: string, basis: string): Promise<string | undefined> {
  const { objects } = await placesOf(git);
  if (!existsSync(objects)) return undefined;
  const pointers = await git.run(["diff-tree", "-r", "--patch", "--no-textconv", "-G^oid sha256:", basis, commit]);
  const hashes = [...new Set(pointers.match(/(?<=^\+oid sha256:)[\da-f]{64}$/gm))].filter((hash) =>
    existsSync(pathOf(objects, hash)),
  );
  if (hashes.length === 0) return undefined;
  const input = hashes.map((hash) => `${pathOf(objects, hash)}\n`).join("");
  const blobs = (await git.run(["hash-object", "-w", "--no-filters", "--stdin-paths"], { input })).split("\n");
  const entries = blobs.map((blob, at) => `${MODES.file} blob ${blob}\t${hashes[at]}\n`).join("");
  return git.commit(await git.run(["mktree"], { input: entries }), [commit], "Git LFS objects");
}

/** Puts each file of such a commit into this repository's LFS store, under the hash that it really has. */
export async function storeLfsObjects(git: Git, carrier: string): Promise<void> {
  const { commonDir, objects } = await placesOf(git);
  await mkdir(objects, { recursive: true });
  const inStore = new Git(objects, { env: { GIT_DIR: commonDir, GIT_WORK_TREE: objects } });
  for (const blob of (await git.run(["ls-tree", "--full-tree", carrier])).match(/(?<=^\d+ blob )\w+/gm) ?? []) {
    const file = join(objects, await inStore.run(["unpack-file", blob]));
    await moveToStore(file, objects, await hashOf(file));
  }
}

/**
 * Git LFS looks for a missing object in the `lfs` folder beside each borrowed object store. If the user's LFS store is
 * elsewhere, this borrows an empty object store, with a link to theirs beside it.
 */
export async function borrowLfsObjects({ path, commonDir }: Worktree, store: string): Promise<void> {
  if (store === join(commonDir, "lfs")) return;
  const lender = join(path, ".git/users-lfs");
  await mkdir(join(lender, "objects"), { recursive: true });
  await symlink(store, join(lender, "lfs"), "junction");
  await appendFile(join(path, ".git/objects/info/alternates"), `${join(lender, "objects")}\n`);
}

/** Copies the LFS objects of a run's repository to the user's. A file whose name is not its hash is left out. */
export async function fetchLfsObjects(worktree: string, store: string): Promise<void> {
  const from = join(worktree, ".git/lfs/objects");
  if (!existsSync(from)) return;
  const objects = join(store, "objects");
  for (const entry of await readdir(from, { recursive: true, withFileTypes: true })) {
    const { name, parentPath } = entry;
    if (!entry.isFile() || !/^[\da-f]{64}$/.test(name) || existsSync(pathOf(objects, name))) continue;
    const draft = join(objects, randomUUID());
    await mkdir(objects, { recursive: true });
    await copyFile(join(parentPath, name), draft);
    if ((await hashOf(draft)) === name) await moveToStore(draft, objects, name);
    else await rm(draft);
  }
}

async function hashOf(file: string): Promise<string> {
  const hash = createHash("sha256");
  await pipeline(createReadStream(file), hash);
  return hash.digest("hex");
}

async function moveToStore(file: string, objects: string, hash: string): Promise<void> {
  await mkdir(dirname(pathOf(objects, hash)), { recursive: true });
  await rename(file, pathOf(objects, hash));
}

/** By the directory that git runs in, since a node asks at each checkpoint. */
const places = new Map<string, { commonDir: string; objects: string }>();

async function placesOf(git: Git): Promise<{ commonDir: string; objects: string }> {
  const known = places.get(git.cwd);
  if (known) return known;
  const commonDir = await git.run(["rev-parse", "--path-format=absolute", "--git-common-dir"]);
  const storage = await git.run(["config", "--default=lfs", "lfs.storage"]);
  const found = { commonDir, objects: resolve(commonDir, storage, "objects") };
  places.set(git.cwd, found);
  return found;
}

function pathOf(objects: string, hash: string): string {
  return join(objects, hash.slice(0, 2), hash.slice(2, 4), hash);
}
