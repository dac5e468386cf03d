/** Commas separate, except inside a glob's braces. */
export function splitGlobs(text: string): string[] {
  return (text.match(/(?:\{[^}]*\}|[^,])+/g) ?? []).map((item) => item.trim());
}

/** A glob that matches only this path. */
export function escapeGlob(path: string): string {
  return path.replace(/[\\*?[\]{}()!,]/g, "\\$&");
}
