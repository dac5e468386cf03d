// Splits added lines into the items of a list.
import { type Format, indentOf, isAnnotation, isBlank, isDecorator, isHeading, keyOf } from "./syntax.ts";

/** A line with the comments and decorators above it, and the lines that it holds below it. */
export interface Item {
  /** All of its lines, also the blank ones above it. */
  text: string;
  /** The same from its first line that is no comment or decorator, trimmed. */
  body: string;
}

const STRING_OR_COMMENT = /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|`[^`]*`|(^|\s)(\/\/|# ).*/g;
const LONG_QUOTE = /"""|'''|```/g;
const CONTINUATION = /^\s*([.?:&|+]+\s|\.\w+\(|\{\s*$|<\/|(end|fi|done|esac|else|elif|except|catch|finally|where)\b)/;

/** Undefined unless the lines are whole items at one level of indentation. */
export function splitItems(lines: string[], format: Format): Item[] | undefined {
  const indent = indentOf(lines.find((line) => !isBlank(line)) ?? "");
  const items: Item[] = [];
  let above = "";
  let depth = 0;
  let isQuoted = false;
  let decoratorDepth = 0;
  for (const line of lines) {
    const last = items.at(-1);
    const isInside = depth > 0 || isQuoted;
    const isInDecorator = decoratorDepth > 0 || (!isInside && format === "code" && isDecorator(line));
    if (isInDecorator) decoratorDepth += bracketsOpenedBy(line, format);
    if (isBlank(line) || isInDecorator || (!isInside && isAnnotation(line, format))) {
      above += line;
      continue;
    }
    if (!isInside && indentOf(line) < indent) return undefined;
    const isInSection = last !== undefined && isHeading(headOf(last), format) && !isHeading(line, format);
    const continues = format === "code" && CONTINUATION.test(line) && (last !== undefined || line.trim() !== "{");
    if (isInside || isInSection || continues || indentOf(line) > indent) {
      if (!last) return undefined;
      last.text += above + line;
      last.body += above + line;
    } else {
      items.push({ text: above + line, body: line });
    }
    above = "";
    if (countOf(line, LONG_QUOTE) % 2 === 1) isQuoted = !isQuoted;
    else if (!isQuoted) depth += bracketsOpenedBy(line, format);
    if (depth < 0) return undefined;
  }
  const last = items.at(-1);
  if (!last || depth > 0 || isQuoted || !isBlank(above)) return undefined;
  last.text += above;
  return items.map(({ text, body }) => ({ text, body: body.trim() }));
}

const IMPORT =
  /^(import|from \S+ import|export (type )?[*{]|(pub(\(\w+\))? )?(use|mod)|using|#\s*include|@import)(?!\w)/;
const GO_IMPORT = /^([\w.]+ )?"[^"]+"$/;
const DEFINITION =
  /^(?:(?:export|default|declare|abstract|async|pub(?:\(\w+\))?) )*(?:function\*?|class|interface|enum|struct|trait|def|fn|func) (\(.*?\) )?(\w+)/;
const DECLARATION =
  /^(?:(?:export|declare|pub(?:\(\w+\))?) )*(?:const|let|var|static|type|#define) (\w+)|^([A-Z_\d]+) *[:=]/;
const TEST = /^(it|test|describe)[.(]/;
const FIELD = /^(?:readonly |pub )?["']?([\w-]+)["']?\??(: | =>? )/;
const STATEMENT = /^(if|for|while|do|switch|match|try|with|loop|select|return|defer|go|case|default)\b/;

/** Whether the item means the same wherever it stands among its neighbours. A statement does not. */
export function isListItem({ body }: Item, format: Format, indent: number): boolean {
  if (format !== "code") return !body.endsWith("\\");
  if (STATEMENT.test(body)) return false;
  if ([IMPORT, GO_IMPORT, DEFINITION, TEST].some((pattern) => pattern.test(body))) return true;
  const endsInComma = /,(\s+(\/\/|#).*)?$/.test(body);
  const isMember = /^(readonly )?\w+\??: [^=]*;$/.test(body);
  const isBlock = /^[^=(\n]*(\(.*)?\{/.test(body) && body.endsWith("}");
  return endsInComma || isMember || isBlock || (indent === 0 && DECLARATION.test(body));
}

/** What the item defines. Two different items that define one name cannot both be kept. */
export function namesOf(item: Item, format: Format): string[] {
  const head = headOf(item);
  // Such a first line is the same in every element of an array.
  if (/^(\W*|\[\[.*)$/.test(head)) return [item.body];
  if (format === "data") return [keyOf(head) ?? head];
  if (format !== "code") return [/^(\d+\. |\w+=|\[.+\]: )/.exec(head)?.[0] ?? head];

  const imported = /^(?:import|export) ([^"']+) from |^from \S+ import ([^#]+)/.exec(item.body);
  const names = (imported?.[1] ?? imported?.[2])?.match(/[\w$]+(?=\s*([,})]|$))/g);
  if (names) return names;
  const definition = DEFINITION.exec(head);
  if (definition) return [`${definition[1] ?? ""}${definition[2]}`];
  const declaration = DECLARATION.exec(head);
  const method = TEST.test(head) ? undefined : /^(?:\w+ )*(\w+)\(.*\{$/.exec(head);
  const name = declaration?.[1] ?? declaration?.[2] ?? FIELD.exec(head)?.[1] ?? method?.[1];
  return [name ?? (head.endsWith("(") ? item.body : head)];
}

export function headOf({ body }: Item): string {
  return body.split("\n", 1).join().trim();
}

function bracketsOpenedBy(line: string, format: Format): number {
  // Prose need not close its brackets, so only those around a block of lines count.
  if (format === "list" || format === "markdown") return countOf(line, /[[{]\s*$/g) - countOf(line, /^\s*[\]}]/g);
  // A lifetime in Rust looks like the start of a string.
  const code = line.replace(/(?<=[&<])'\w+\b(?!')/g, "").replace(STRING_OR_COMMENT, "");
  return countOf(code, /[([{]/g) - countOf(code, /[)\]}]/g);
}

function countOf(text: string, pattern: RegExp): number {
  return text.match(pattern)?.length ?? 0;
}
