import { existsSync } from "node:fs";
import { mkdir, rm, symlink } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { execa } from "execa";
import which from "which";
import { PACKAGE, type World } from "./world.ts";

/** The path of a program that the tests need: the system's, or else the one in this package of conda-forge. */
export async function findProgram(program: string, condaPackage: string = program): Promise<string> {
  const found = await which(program, { nothrow: true });
  if (found) return found;
  const home = join(PACKAGE, ".cache/programs", condaPackage);
  if (!existsSync(home)) {
    // Two test files may be fetching it at once, so only a finished installation gets the name.
    const prefix = `${home}-${process.pid}`;
    await mkdir(join(home, ".."), { recursive: true });
    await execa`sh ${join(PACKAGE, ".ci/conda-forge")} ${prefix} ${condaPackage}`;
    await symlink(prefix, home).catch(() => rm(prefix, { recursive: true }));
  }
  return join(home, "bin", program);
}

/** The system's Chromium. If it has none, root gets its distribution's, and anyone else Playwright's own. */
export async function findChromium(): Promise<string | undefined> {
  for (const name of ["chromium", "chromium-browser", "google-chrome"]) {
    const found = await which(name, { nothrow: true });
    if (found) return found;
  }
  if (process.getuid?.() === 0 && (await which("apt-get", { nothrow: true }))) {
    await execa`apt-get update -qq`;
    await execa`apt-get install -y -qq --no-install-recommends chromium`;
    return which("chromium");
  }
  await execa({ cwd: PACKAGE })`npx playwright-core install chromium-headless-shell`;
  return undefined;
}

/** Puts bubblewrap on the world's PATH. */
export async function withBubblewrap({ env }: World): Promise<void> {
  env.PATH = [env.PATH, dirname(await findProgram("bwrap", "bubblewrap"))].join(delimiter);
}
