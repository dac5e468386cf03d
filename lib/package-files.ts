import { fileURLToPath } from "node:url";

/** A file of this package. This module is one folder below the root, both as source and when bundled. */
export function packageFile(path: string): string {
  return fileURLToPath(new URL(`../${path}`, import.meta.url));
}
