import { setFlagsFromString } from "node:v8";

/**
 * Limits heap growth to twice the live data, for every thread of the process. V8's default of four times wastes
 * memory in a long batch. Changing the flag invalidates compile caches that were written earlier.
 */
export function restrainHeapGrowth(): void {
  if (!process.versions.bun) setFlagsFromString("--heap-growing-percent=100");
}
