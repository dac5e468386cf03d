// How long a worker thread takes to boot, with and without the in-memory edits to Pi's bundle.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { findSdk, installationOf } from "../lib/pi/installation.ts";
import { threadHosts } from "../lib/system/pool/thread-host.ts";
import { Worker } from "../lib/system/pool/worker.ts";
import { median, printTable } from "./support/figures.ts";

const BOOTS = 15;

const folder = mkdtempSync(join(tmpdir(), "bench-boot-"));
const [bundle] = installationOf(await findSdk(), {}).workerModules as [string];
// Only the chunks that an entry names are edited, so one that merely passes the bundle on loads it unedited.
const plainEntry = join(folder, "plain.mjs");
writeFileSync(plainEntry, `export * from ${JSON.stringify(bundle)};`);

const table: (string | number)[][] = [["Pi's bundle", "Boot, ms", "With the warm-up, ms"]];
for (const [name, entry] of Object.entries({ Edited: bundle, Unedited: pathToFileURL(plainEntry).href })) {
  process.env.NODE_COMPILE_CACHE = join(folder, name);
  const startThread = threadHosts([entry]);
  const [workers, booted, warmed]: [Worker[], number[], number[]] = [[], [], []];
  for (let count = 0; count <= BOOTS; count++) {
    const [startedAt, worker] = [performance.now(), new Worker(startThread())];
    workers.push(worker);
    await worker.boot([entry]);
    booted.push(performance.now() - startedAt);
    await worker.remote.warmUp();
    warmed.push(performance.now() - startedAt);
  }
  // The first boot also starts the pool's process and fills the compile cache.
  table.push([name, ...[booted, warmed].map((times) => Math.round(median(times.slice(1))))]);
  await Promise.all(workers.map((worker) => worker.retire()));
}
printTable("boot", table);
rmSync(folder, { recursive: true });
