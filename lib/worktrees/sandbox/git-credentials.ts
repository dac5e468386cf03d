// Git cannot work without its configuration, so a file of it that holds a credential is shown as a copy without one.

import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { withoutCredentials } from "../../git/config-credentials.ts";
import { configText } from "../../git/config-text.ts";
import { FATAL_EXIT_CODE, Git } from "../../git/git.ts";
import { expandHome, realPath } from "../../shared/paths.ts";
import type { GitSettings } from "../guards/git-settings.ts";

const INCLUDE = /^include(if\..*)?\.path$/s;

/** The clean copy of each file that needs one, by its real path. Includes are followed whatever their condition. */
export async function cleanGitConfigs(found: GitSettings[], storageDir: string): Promise<Map<string, string>> {
  const files = new Set([
    expandHome("~/.gitconfig"),
    ...found.flatMap(({ entries }) => entries.map(({ file }) => file)),
  ]);
  const seen = new Set<string>();
  const copies = new Map<string, string>();
  for (const file of files) {
    const real = realPath(file);
    if (seen.has(real) || !existsSync(real)) continue;
    seen.add(real);
    // A file that git cannot read or parse lists nothing.
    const listed = await new Git(storageDir).list(["config", "-z", "--list", "--file", real], {
      allow: FATAL_EXIT_CODE,
    });
    const settings = listed.map((line) => {
      const [key = "", value] = line.split(/\n(.*)/s);
      return { key, value };
    });
    for (const { key, value } of settings)
      if (value && INCLUDE.test(key)) files.add(resolve(dirname(file), expandHome(value)));
    const textOf = (some: typeof settings): string => configText(some.map(({ key, value }) => [key, value]));
    const clean = textOf(withoutCredentials(settings));
    if (clean !== textOf(settings)) copies.set(real, await storeCopy(clean, storageDir));
  }
  return copies;
}

/** Runs share the copy. It outlasts them, since saving a run's work after a restart still needs it. */
async function storeCopy(text: string, storageDir: string): Promise<string> {
  const file = join(realPath(storageDir), "git-configs", createHash("sha256").update(text).digest("hex"));
  if (existsSync(file)) return file;
  await mkdir(dirname(file), { recursive: true, mode: 0o700 });
  const partial = `${file}.${randomUUID()}`;
  await writeFile(partial, text, { mode: 0o600 });
  await rename(partial, file);
  return file;
}
