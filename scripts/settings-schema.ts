// The JSON Schema for editors. Its shapes come from the code and its words from the manual, so neither is written twice.
import { readFileSync, writeFileSync } from "node:fs";
import { type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import * as v from "valibot";
import { OwnSettings } from "../lib/config/settings.ts";
import { packageFile } from "../lib/package-files.ts";

export const SCHEMA_FILE = packageFile("schemas/pi-subagent-pool.schema.json");

const LINK = /\[(.+?)\]\((.+?)\)/g;
const ROW = /^\| (`.+?`) \| (.+?) \| (.+) \|$/gm;
const TextOrList = v.union([v.array(v.string()), v.string()]);

/** The rows of the manual's table for `pi-subagent-pool.json`. */
export function documented(): Record<string, JsonSchema> {
  const sections = readFileSync(packageFile("docs/settings.md"), "utf8").split(/^## /m);
  const table = sections.find((section) => section.startsWith("`pi-subagent-pool.json`")) ?? "";
  const words: Record<string, JsonSchema> = {};
  for (const [, keys = "", defaults = "", meaning = ""] of table.matchAll(ROW)) {
    const description = meaning.replace(LINK, "$1 (docs/$2)");
    const values = itemsOf(defaults).map((value) => (value === "none" ? {} : { default: JSON.parse(value) }));
    for (const [at, key] of itemsOf(keys).entries()) words[key] = { description, ...values[at] };
  }
  return words;
}

export function settingsSchema(): JsonSchema {
  const { properties = {}, ...schema } = toJsonSchema(OwnSettings, {
    typeMode: "input",
    ignoreActions: ["check", "trim"],
    // A list that may also be one text with commas is `unknown` to valibot until it has been split.
    overrideSchema: ({ valibotSchema }) => (valibotSchema.type === "unknown" ? shapeOf(TextOrList) : undefined),
  });
  const words = documented();
  const described = Object.entries(properties).map(([key, shape]) => [key, { ...words[key], ...(shape as object) }]);
  return {
    ...schema,
    title: "pi-subagent-pool.json",
    // VS Code reads these two.
    ...{ allowComments: true, allowTrailingCommas: true },
    properties: Object.fromEntries(described),
  };
}

/** A row may be about several keys. */
function itemsOf(cell: string): string[] {
  return cell.replaceAll("`", "").split(", ");
}

function shapeOf(schema: v.GenericSchema): JsonSchema {
  const { $schema, ...shape } = toJsonSchema(schema);
  return shape;
}

if (import.meta.main) writeFileSync(SCHEMA_FILE, JSON.stringify(settingsSchema(), null, 2));
