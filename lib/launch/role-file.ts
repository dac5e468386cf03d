import { dirname } from "node:path";
import * as v from "valibot";
import { ContextScope, ThinkingLevel } from "../../protocol/job.ts";
import { splitFrontmatter } from "../input/frontmatter.ts";
import { describeIssues } from "../input/issues.ts";
import { respell } from "../input/keys.ts";
import { asList, nonBlank, Patterns } from "../input/schemas.ts";
import { slipFor } from "../input/suggest.ts";
import type { SelectorLayer } from "./selectors.ts";
import { Retired, RunSettings } from "./settings.ts";

/** An agent file was written for another Pi tool, so it is read by that tool's rules where they differ from ours. */
export type RoleKind = "role" | "agent";

const Flag = v.optional(v.boolean());
const Mode = v.optional(v.picklist(["replace", "append"]));
const Text = v.pipe(v.string(), nonBlank, v.trim());

/** A list is a selector. A comma string is an allow-list, and `true` and `false` mean all and none. */
const Selector = v.optional(v.pipe(v.unknown(), v.transform(asSelector), Patterns));

const Frontmatter = v.object({
  ...RunSettings.entries,
  name: v.fallback(v.optional(Text), undefined),
  description: v.optional(
    v.pipe(
      Text,
      v.transform((text) => text.replace(/\s+/g, " ")),
    ),
  ),
  model: v.optional(Text),
  thinking: v.optional(
    v.pipe(
      v.unknown(),
      v.transform((level) => (level === false ? "off" : String(level).toLowerCase())),
      ThinkingLevel,
    ),
  ),
  tools: Selector,
  skills: Selector,
  extensions: Selector,
  contextFiles: v.optional(v.pipe(v.unknown(), v.transform(asList), v.array(ContextScope))),
  context: v.optional(v.picklist(["fresh", "fork"])),
  overrideSystemPrompt: Flag,
  isSystemPrompt: Flag,
  disabledAgentResources: Retired,
});

const AgentFrontmatter = v.object({
  ...Frontmatter.entries,
  disallowedTools: v.optional(v.pipe(v.unknown(), v.transform(asList), Patterns)),
  systemPromptMode: Mode,
  promptMode: Mode,
  inheritSkills: Flag,
  inheritProjectContext: Flag,
  runner: v.optional(
    v.custom<never>(() => false, "makes this agent another program, and a subagent is always a Pi session"),
  ),
});
type Fields = v.InferOutput<typeof AgentFrontmatter>;

export interface Role extends Pick<Fields, "name" | "description" | "model" | "thinking" | "contextFiles" | "context"> {
  path: string;
  body: string;
  replacesPrompt: boolean;
  layer: SelectorLayer;
  settings: v.InferOutput<typeof RunSettings>;
  warnings: string[];
}

/** Errors are phrases that can follow the file's path. */
export function parseRole(text: string, path: string, kind: RoleKind): Role {
  const { data, body } = splitFrontmatter(text);
  const schema = kind === "agent" ? AgentFrontmatter : Frontmatter;
  const given = respell(schema, data) as Record<string, unknown>;
  // `tools:` with nothing after it allows none, which is the safe reading. Any other empty key is omitted.
  const filled = Object.entries(given).flatMap(([key, value]) =>
    value !== null ? [[key, value]] : key === "tools" ? [[key, false]] : [],
  );
  const result = v.safeParse(schema, Object.fromEntries(filled), { abortPipeEarly: true });
  if (!result.success) throw new Error(describeIssues(result.issues, schema));
  const fields: Fields = result.output;

  const allowed = kind === "agent" && Array.isArray(given.tools) ? allowOnly(fields.tools ?? []) : fields.tools;
  return {
    path,
    body,
    name: fields.name,
    description: fields.description,
    model: fields.model,
    thinking: fields.thinking,
    context: fields.context,
    contextFiles: fields.contextFiles ?? (fields.inheritProjectContext === false ? [] : undefined),
    replacesPrompt:
      fields.overrideSystemPrompt ??
      fields.isSystemPrompt ??
      (fields.systemPromptMode ?? fields.promptMode) === "replace",
    settings: v.parse(RunSettings, fields),
    // Other keys belong to other tools, but `tool:` for `tools:` would silently lift a restriction.
    warnings: Object.keys(given).flatMap((key) => {
      const meant = key in schema.entries ? undefined : slipFor(key, Object.keys(schema.entries));
      return meant ? [`${path}: "${key}" is ignored. Did you mean ${meant}?`] : [];
    }),
    layer: {
      tools: [
        ...(allowed ?? []),
        ...(fields.disallowedTools ?? []).flatMap((tool) => [`!${tool}`, `!${tool.toLowerCase()}`]),
      ],
      skills: fields.skills ?? (fields.inheritSkills === false ? ["!*"] : undefined),
      extensions: fields.extensions,
      base: dirname(path),
      source: path,
      unknownTools: kind === "agent" ? "warn" : "refuse",
    },
  };
}

function asSelector(value: unknown): unknown {
  if (value === true || value === "all") return [];
  if (value === false || value === "none") return ["!*"];
  return typeof value === "string" ? allowOnly(asList(value) as string[]) : value;
}

/** A list that only removes things leaves the rest. */
function allowOnly(rules: string[]): string[] {
  return rules.length > 0 && rules.every((rule) => rule.startsWith("!")) ? rules : ["!*", ...rules];
}
