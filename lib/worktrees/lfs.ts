// Git stores only a pointer to a Git LFS file. These functions let the file's content travel with a commit.
import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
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
  const inStore = new Git(objects, { GIT_DIR: commonDir, GIT_WORK_TREE: objects });
  for (const blob of (await git.run(["ls-tree", "--full-tree", carrier])).match(/(?<=^\d+ blob )\w+/gm) ?? []) {
    const file = join(objects, await inStore.run(["unpack-file", blob]));
    const hash = createHash("sha256");
    await pipeline(createReadStream(file), hash);
    const target = pathOf(objects, hash.digest("hex"));
    await mkdir(dirname(target), { recursive: true });
    await rename(file, target);
  }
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
