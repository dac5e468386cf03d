import { readFileSync, statSync } from "node:fs";
import { getBOMEncoding, TextDecoder } from "@exodus/bytes/encoding-lite.js";

const FILE_LIMIT = 1024 * 1024;

/** Reads a settings, role or prompt file; undefined if it is missing. Errors are phrases that can follow its path. */
export function readUserFile(path: string): string | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) return undefined;
  // Reading a pipe or a device could block Pi for ever.
  if (!stats.isFile()) throw new Error("it is not a regular file");
  if (stats.size > FILE_LIMIT) throw new Error("it is larger than the limit of 1 MiB; shorten it");
  return decode(readFileSync(path));
}

export function decode(bytes: Uint8Array): string {
  try {
    return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new Error("it is not UTF-8 text; save it as UTF-8", { cause });
  }
}
