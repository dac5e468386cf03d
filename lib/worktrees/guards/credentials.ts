// Keeps known credentials out of a run's branch, its patch and its logs.

import type { KeyPrint } from "../../domain/changes/worktree.ts";
import { withScratchFile } from "../../git/bundle.ts";
import type { Git } from "../../git/git.ts";
import { addSecrets, knownSecrets, mask } from "../../shared/text/secrets.ts";
import { runFileTask } from "../ignored/client.ts";
import { printOf } from "../ignored/keys.ts";

/** The prints of the keys that this process knows, and the `stored` ones. */
export function keyPrints(stored: KeyPrint[] = []): KeyPrint[] {
  return [...new Map([...stored, ...knownSecrets().map(printOf)].map((print) => [print.hash, print])).values()];
}

/** Where the commits after `from` add a credential. One that a file already had in `from` is the user's own doing. */
export async function credentialsAdded(git: Git, from: string, to: string, prints: KeyPrint[]): Promise<string[]> {
  if (prints.length === 0) return [];
  const listed = await git.run(["rev-list", "--objects", "--missing=allow-any", to, `^${from}`, "--not", "--remotes"]);
  // Each line has an object's ID and, unless that is a commit, its path.
  const lines = [...listed.matchAll(/^(\w+)(?: (.*))?$/gm)];
  const paths = new Map(lines.map(([, object = "", path]) => [object, path]));
  const places = new Set<string>();
  for (const [object, keys] of await keysIn(git, [...paths.keys()], prints)) {
    addSecrets(keys);
    const path = paths.get(object);
    const before = path === undefined ? [] : await keysIn(git, [`${from}:${path}`], prints);
    if (keys.every((key) => before.some(([, had]) => had.includes(key)))) continue;
    places.add(path === undefined ? "a commit message" : mask(path) || "a file's name");
  }
  return [...places];
}

export async function maskFile(file: string): Promise<void> {
  const secrets = knownSecrets();
  if (secrets.length > 0) await runFileTask("maskFile", { file, secrets });
}

function keysIn(git: Git, objects: string[], prints: KeyPrint[]): Promise<[object: string, keys: string[]][]> {
  return withScratchFile(async (file) => {
    const input = objects.map((object) => `${object}\n`).join("");
    await git.run(["cat-file", "--batch", "--buffer"], { input, outputFile: file });
    return runFileTask("findKeys", { file, prints });
  });
}
