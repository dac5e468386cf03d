// What a merge needs to know about a file's lines. It reads them by their look, and parses no language.
import { posix } from "node:path";

/** `list` has one item a line, `data` has keys and values, and `code` is also whatever we do not know. */
export type Format = "markdown" | "list" | "data" | "code";

const FORMATS: [Format, RegExp][] = [
  ["code", /^(\w*[a-z]{3}file|CMakeLists\.txt|BUILD|WORKSPACE)$/],
  ["data", /\.(json[c5]?|ya?ml|toml|ini|cfg|properties|env)$|^\.env\b|^go\.mod$/],
  ["markdown", /\.(mdx?|markdown)$/i],
  ["list", /\.(txt|log|csv|tsv|jsonl|ndjson|rst|list|sum)$|^\.\w*ignore$|^\.gitattributes$|^[^.]+$/],
];
const REQUIREMENTS = /(requirements|constraints)[^/]*(\/[^/]+)?\.(txt|in)$/;

const COMMENT = /^\s*(\/\/|\/\*|\*(\s|\/|$)|#(?!\s*(include|import|define)\b)|--\s|<!--)/;
const DECORATOR = /^\s*(@(?!import|use|media)[\w.]+\s*(\(.*)?$|#\[)/;

export function formatOf(path: string, text: string): Format {
  if (text.startsWith("#!")) return "code";
  if (REQUIREMENTS.test(path)) return "data";
  return FORMATS.find(([, names]) => names.test(posix.basename(path)))?.[0] ?? "code";
}

/** Each line keeps its line break. */
export function linesOf(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

export function isBlank(line: string): boolean {
  return line.trim() === "";
}

export function indentOf(line: string): number {
  return line.search(/[^ \t]|$/);
}

/** Whether the line is a comment or a whole decorator, which belongs to the line below it. */
export function isAnnotation(line: string, format: Format): boolean {
  if (format === "markdown") return line.startsWith("<!--");
  if (format === "list") return line.startsWith("# ");
  return COMMENT.test(line.trimEnd()) || (isDecorator(line) && !/[([{,]\s*$/.test(line));
}

/** Also true for the first line of a decorator that has several. */
export function isDecorator(line: string): boolean {
  return DECORATOR.test(line.trimEnd());
}

/** Whether the line starts a section, which holds the lines below it although they are not indented. */
export function isHeading(line: string, format: Format): boolean {
  return (format === "markdown" && /^#+ /.test(line)) || (format === "data" && /^\[.+\]\s*$/.test(line));
}

/** The key that a line of a data file sets, or the package that it requires. */
export function keyOf(line: string): string | undefined {
  const text = line.trim();
  const setting = /^("[^"]+"|'[^']+'|\w[\w./@-]*)\s*(=|:(\s|$)|(?<=["']):)/.exec(text);
  const requirement = /^(?:require )?([a-z][\w./-]*)\s*($|[<>~!;@[]|v\d)/i.exec(text);
  return (setting ?? requirement)?.[1]?.replace(/["']/g, "");
}
