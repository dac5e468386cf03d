// Runs on every install. Pi installs a git source without TypeScript, and needs no types. A clone, a tarball and a
// program's git dependency are all prepared with it.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const TSC = "node_modules/typescript/bin/tsc";
const OUT = "dist/types";
const USES_PI = /^.*(?:from |import\()"@earendil-works\//gm;

if (existsSync(TSC)) {
  rmSync(OUT, { recursive: true, force: true });
  // Where node_modules holds links, as with pnpm, tsc cannot name some inner types. It says so, and writes the rest.
  spawnSync(process.execPath, [TSC, "--project", "tsconfig.types.json"], { stdio: "inherit" });
  for (const name of readdirSync(OUT, { recursive: true }).filter((name) => name.endsWith(".d.ts"))) {
    const file = join(OUT, name);
    writeFileSync(file, readFileSync(file, "utf8").replace(USES_PI, "// @ts-ignore: Pi is an optional peer.\n$&"));
  }
}
