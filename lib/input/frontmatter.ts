import { parseDocument } from "yaml";
import { isPlainObject } from "./schemas.ts";

/** YAML is parsed on Pi's thread, and slowly. */
const FRONTMATTER_LIMIT = 64 * 1024;

/** Errors are phrases that can follow the file's path. */
export function splitFrontmatter(text: string): { data: Record<string, unknown>; body: string } {
  const lines = text.split(/\r\n?|\n/);
  const isFence = (line: string): boolean => line.trimEnd() === "---";
  const between = (from: number, to?: number): string => lines.slice(from, to).join("\n");
  const opening = lines.findIndex((line) => line.trim() !== "");
  if (!isFence(lines[opening]?.trim() ?? "")) return { data: {}, body: between(0).trim() };
  const closing = lines.findIndex((line, at) => at > opening && isFence(line));
  if (closing < 0)
    throw new Error(`the frontmatter that opens on line ${opening + 1} is never closed; add a line with ---`);
  // The blank lines keep YAML's line numbers equal to the file's.
  const source = "\n".repeat(opening + 1) + between(opening + 1, closing);
  return { data: parseYaml(source), body: between(closing + 1).trim() };
}

function parseYaml(source: string): Record<string, unknown> {
  if (source.length > FRONTMATTER_LIMIT)
    throw new Error("its frontmatter is larger than the limit of 64 KiB; move text to the body");
  const document = parseDocument(source.replaceAll("\u00a0", " "));
  // An unquoted `!bash` is a YAML tag, which only warns, and would drop the restriction.
  const [problem] = [...document.errors, ...document.warnings];
  if (problem) {
    const reason = problem.message.split("\n")[0]?.replace(/:$/, "");
    throw new Error(`${reason}; correct the YAML, and put quotes round text with ! * or :`);
  }
  const data: unknown = document.toJS() ?? {};
  if (!isPlainObject(data)) throw new Error("its frontmatter must be lines of key: value");
  return data;
}
