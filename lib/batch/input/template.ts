// Templates with `{{name}}` and `{{a.dotted.path}}` placeholders, which are filled from a row.

import { isPlainObject } from "../../shared/input/schemas.ts";
import { nearest } from "../../shared/input/suggest.ts";
import { clip } from "../../shared/text/wording.ts";

const PLACEHOLDER = /\{\{([^{}]*)\}\}/g;
const MAX_FLATTEN_DEPTH = 8;

/** What a template can name. */
export interface Fields {
  /** Throws if there is no such field. */
  textAt(path: string): string;
  names(): string[];
}

export function fieldsIn(data: Record<string, unknown>): Fields {
  return { textAt: (path) => asText(valueAt(data, path)), names: () => Object.keys(data) };
}

/** Fills the placeholders in one pass with a replacer function, so {{…}} and $& in a row stay literal. */
export function fill(template: string, textAt: (path: string, written: string) => string): string {
  return template.replace(PLACEHOLDER, (written, path: string) => textAt(path.trim(), written));
}

export function pathsIn(template: string | undefined): string[] {
  return [...(template ?? "").matchAll(PLACEHOLDER)].map(([, path = ""]) => path.trim());
}

/** Returns the value at the path. Throws, suggesting similar names, if there is none. */
export function valueAt(data: Record<string, unknown>, path: string): unknown {
  const value = lookUp(data, path);
  if (value !== undefined) return value;
  const known = flatten(data).map(([name]) => name);
  throw new Error(`there is no "${clip(path)}". Nearest: ${clip(nearest(path, known), 500)}.`);
}

/** A name may itself have dots in it, as a column's may, so every way to split the path is tried. */
export function lookUp(data: unknown, path: string): unknown {
  const whole = partOf(data, path);
  if (whole !== undefined) return whole;
  for (const { index } of path.matchAll(/\./g)) {
    const part = partOf(data, path.slice(0, index));
    const value = part === undefined ? undefined : lookUp(part, path.slice(index + 1));
    if (value !== undefined) return value;
  }
}

/** Lists the leaf values of nested objects, each with its dotted path. */
export function flatten(data: Record<string, unknown>, parents: string[] = []): [path: string, value: unknown][] {
  return Object.entries(data).flatMap(([name, value]) =>
    isPlainObject(value) && parents.length < MAX_FLATTEN_DEPTH
      ? flatten(value, [...parents, name])
      : [[[...parents, name].join("."), value]],
  );
}

export function asText(value: unknown): string {
  return typeof value === "object" && value !== null ? JSON.stringify(value) : String(value ?? "");
}

export function normalizeColumn(name: string): string {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_-]+/g, " ")
    .trim();
}

function partOf(data: unknown, name: string): unknown {
  if (Array.isArray(data)) return /^\d+$/.test(name) ? data[Number(name)] : undefined;
  if (!isPlainObject(data)) return undefined;
  if (Object.hasOwn(data, name)) return data[name];
  const folded = normalizeColumn(name);
  return Object.entries(data).find(([key]) => normalizeColumn(key) === folded)?.[1];
}
