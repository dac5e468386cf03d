import type * as v from "valibot";
import { entriesOf, isPlainObject, unwrap } from "./schemas.ts";

/** The schema's own spelling of a key that a person typed: `Tools`, `context_files`, `Timeout Ms`. */
export function knownKey(schema: v.GenericSchema, typed: string): string | undefined {
  return Object.keys(entriesOf(schema)).find((key) => normalizeKey(key) === normalizeKey(typed));
}

/** Respells keys and choices at every depth, so that a restriction in another letter case is never ignored. */
export function respell(schema: v.GenericSchema, value: unknown): unknown {
  const inner = unwrap(schema);
  if (typeof value === "string" && inner.type === "picklist")
    return (
      (inner as v.PicklistSchema<string[], undefined>).options.find(
        (choice) => normalizeKey(choice) === normalizeKey(value),
      ) ?? value
    );
  if (!isPlainObject(value)) return value;
  const respelt = new Map<string, unknown>();
  for (const [typed, part] of Object.entries(value)) {
    const key = knownKey(schema, typed);
    if (key && respelt.has(key)) throw new Error(`${key} is given twice, in two spellings; keep one`);
    respelt.set(key ?? typed, key ? respell(entriesOf(schema)[key] as v.GenericSchema, part) : part);
  }
  return Object.fromEntries(respelt);
}

export function normalizeKey(key: string): string {
  return key.toLowerCase().replace(/[\s_-]/g, "");
}
