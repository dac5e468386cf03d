// Pieces of schema that arguments, settings and roles share. Their messages follow the name of the field.
import * as v from "valibot";

const MOST_PATTERNS = 256;
const PATTERN_LIMIT = 4096;

export const nonBlank = v.check((text: string) => text.trim() !== "", "must not be blank");

export const Patterns = v.pipe(
  v.array(
    v.pipe(
      v.string(),
      v.trim(),
      v.check((pattern) => pattern !== "" && pattern !== "!", 'must be a name or a glob, such as "read" or "!*"'),
      v.check((pattern) => pattern.length <= PATTERN_LIMIT, `must be at most ${PATTERN_LIMIT} characters`),
    ),
  ),
  v.maxLength(MOST_PATTERNS, `must have at most ${MOST_PATTERNS} patterns`),
);

export function wholeNumber(least: number, most?: number): v.GenericSchema<number> {
  const message = ({ received }: v.BaseIssue<unknown>): string =>
    `must be a whole number ${most === undefined ? `of at least ${least}` : `from ${least} to ${most}`}, not ${received}`;
  const bounded = v.pipe(v.number(message), v.integer(message), v.minValue(least, message));
  return most === undefined ? bounded : v.pipe(bounded, v.maxValue(most, message));
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function entriesOf(schema: v.GenericSchema): Record<string, v.GenericSchema> {
  const inner = unwrap(schema);
  if (inner.type === "union")
    return Object.assign({}, ...(inner as v.UnionSchema<v.GenericSchema[], undefined>).options.map(entriesOf));
  return "entries" in inner ? (inner.entries as Record<string, v.GenericSchema>) : {};
}

export function unwrap(schema: v.GenericSchema): v.GenericSchema {
  return "wrapped" in schema ? unwrap(schema.wrapped as v.GenericSchema) : schema;
}

/** Splits a comma-separated string into a list. Any other value is returned unchanged. */
export function asList(value: unknown): unknown {
  return typeof value === "string"
    ? value
        .split(",")
        .map((item) => item.trim())
        .filter(Boolean)
    : value;
}
