import { type Document, parseDocument } from "yaml";
import { isPlainObject } from "./schemas.ts";

/** The size is limited because the YAML parser is slow and runs on Pi's thread. */
const FRONTMATTER_LIMIT = 64 * 1024;
const ENTRY = /^(\s*)["']?([\w-]+(?: [\w-]+)?)["']?\s*:(.*)$/s;
/** The examples in a description have lines that start like keys. */
const DIALOGUE = /^(?:[Uu]ser|[Aa]ssistant|Context|[Ee]xamples?(?: \d+)?|[Cc]ommentary|https?)$/;
/** Plain text that YAML would take for a nested key, an alias or a reserved sign. */
const NEEDS_QUOTES = /^(?:[*@`%]|[^[{"'!|>&#].*:(?:\s|$))/s;

type IsKey = (word: string) => boolean;

/** Errors are phrases that can follow the file's path. */
export function splitFrontmatter(text: string, isKey: IsKey): { data: Record<string, unknown>; body: string } {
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
  return { data: parseYaml(source.replaceAll("\u00a0", " "), isKey), body: between(closing + 1).trim() };
}

function parseYaml(source: string, isKey: IsKey): Record<string, unknown> {
  if (source.length > FRONTMATTER_LIMIT)
    throw new Error("its frontmatter is larger than the limit of 64 KiB; move text to the body");
  const asWritten = parseDocument(source);
  const document = problemIn(asWritten) ? parseDocument(quoteProse(source, isKey)) : asWritten;
  const problem = problemIn(document);
  if (problem) throw new Error(`${problem}; correct the YAML, and put quotes round text with ! * or :`);
  const data: unknown = document.toJS() ?? {};
  if (!isPlainObject(data)) throw new Error("its frontmatter must be lines of key: value");
  return data;
}

function problemIn({ errors, warnings }: Document): string | undefined {
  // An unquoted `!bash` is a YAML tag, which only warns, and would drop the restriction.
  return [...errors, ...warnings][0]?.message.split("\n")[0]?.replace(/:$/, "");
}

/** Quotes values that other tools accept but YAML rejects, such as multi-line descriptions. Keeps line numbers. */
function quoteProse(source: string, isKey: IsKey): string {
  const lines = source.split("\n");
  // A key that is indented by mistake must stay an error, and not vanish into the description.
  const startsEntry = (line: string): boolean => {
    const [, indent, word] = ENTRY.exec(line) ?? [];
    return word !== undefined && !DIALOGUE.test(word) && (!indent || isKey(word));
  };
  for (const [at, line] of lines.entries()) {
    const [, indent, key, rest = ""] = ENTRY.exec(line) ?? [];
    if (!key || indent) continue;
    const isProse = key.toLowerCase() === "description" && !/^[|>][+-]?$/.test(rest.trim());
    const first = (isProse ? rest : rest.replace(/\s#.*/s, "")).trim();
    const words = [first];
    if (isProse) {
      for (let next = at + 1; next < lines.length && !startsEntry(lines[next] as string); next++) {
        words.push(lines[next] as string);
        lines[next] = "";
      }
    } else if (!NEEDS_QUOTES.test(first)) continue;
    const value = words.join("\n").trim();
    lines[at] = `${key}: ${JSON.stringify(value.replace(/^(["'])(.*)\1$/s, "$2"))}`;
  }
  return lines.join("\n");
}
