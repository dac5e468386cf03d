import { mkdirSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { join } from "node:path";
import { PACKAGE } from "../../test/support/world.ts";

function quantile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))] ?? Number.NaN;
}

export function median(values: number[]): number {
  return quantile(values, 0.5);
}

/** A median with the range that it came from. */
export function spread(values: number[]): string {
  const [least, middle, most] = [0, 0.5, 1].map((share) => rounded(quantile(values, share)));
  return least === most ? `${middle}` : `${middle} (${least}–${most})`;
}

export function rounded(value: number): number {
  return Number(value.toFixed(Math.abs(value) >= 20 ? 0 : Math.abs(value) >= 2 ? 1 : 2));
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Prints Markdown, so that a table can go into the docs as it is. */
export function printTable(title: string, [head = [], ...rows]: (string | number)[][]): void {
  const lines = [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
  console.log(`\n${title}\n\n${lines.join("\n")}`);
}

export function saveJson(name: string, results: object): void {
  const machine = {
    cpu: cpus()[0]?.model,
    cores: cpus().length,
    memoryGb: Math.round(totalmem() / 2 ** 30),
    node: process.version,
  };
  mkdirSync(join(PACKAGE, ".cache/bench"), { recursive: true });
  writeFileSync(join(PACKAGE, ".cache/bench", `${name}.json`), JSON.stringify({ machine, ...results }, null, 2));
  console.log(`\nSaved .cache/bench/${name}.json`);
}
