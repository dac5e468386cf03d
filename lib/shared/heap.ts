import { setFlagsFromString } from "node:v8";

/**
 * With memory to spare, V8 lets a heap grow to four times what is alive in it, and a long batch shows that. This makes it
 * twice, for every thread of the process. Compile caches that were written before it no longer match.
 */
export function restrainHeapGrowth(): void {
  if (!process.versions.bun) setFlagsFromString("--heap-growing-percent=100");
}
