import * as v from "valibot";
import { splitFrontmatter } from "../../shared/input/frontmatter.ts";
import { describeIssues } from "../../shared/input/issues.ts";
import { knownKey, respell } from "../../shared/input/keys.ts";
import { asList } from "../../shared/input/schemas.ts";
import { likelyTypoOf, quoted } from "../../shared/input/suggest.ts";
import { clip } from "../../shared/text/wording.ts";
import { RunSettings } from "../settings.ts";
import { AGENT_KEYS, ROLE_KEYS } from "./keys.ts";
import type { Ban, RoleOptions } from "./options.ts";

/** An agent file was written for another tool, so it is read by that tool's rules where they differ from ours. */
export type RoleKind = "role" | "agent";

const SCHEMAS = {
  role: v.object({ ...RunSettings.entries, ...ROLE_KEYS }),
  agent: v.object({ ...RunSettings.entries, ...AGENT_KEYS }),
};
/** An empty value for these keys means "allow none", the safe reading. Any other empty key is treated as absent. */
const EMPTY_MEANS_NONE = {
  role: ["tools"],
  agent: ["tools", "extensions", "allowedTools", "allowedAgents", "allowedSubagents"],
};

const Name = v.fallback(v.optional(v.pipe(v.string(), v.trim(), v.nonEmpty(), v.regex(/^.{1,200}$/))), undefined);
const Aliases = v.fallback(v.pipe(v.unknown(), v.transform(asList), v.array(v.string())), []);

export interface Role
  extends Omit<RoleOptions, "ban" | "instruction" | "isIgnored" | "isUnused" | "isOff" | "warning" | "refusal"> {
  path: string;
  body: string;
  settings: v.InferOutput<typeof RunSettings>;
  bans: (Ban & { key: string })[];
  instructions: string[];
  /** The frontmatter entry that disables the role, such as `enabled: false`. */
  offBy: string | undefined;
  warnings: string[];
  /** The keys that have no effect here and restrict nothing. */
  unusedKeys: string[];
}

/** A role file that is parsed but not yet validated, so that an invalid file can still be found by its name. */
export interface RoleText {
  name: string | undefined;
  aliases: string[];
  hasDescription: boolean;
  /** Errors are phrases that can follow the file's path. */
  check(): Role;
}

/** Errors are phrases that can follow the file's path. */
export function parseRole(text: string, path: string, kind: RoleKind): RoleText {
  const schema = SCHEMAS[kind];
  const { data, body } = splitFrontmatter(text, (word) => knownKey(schema, word) !== undefined);
  const given = respell(schema, data) as Record<string, unknown>;
  const name = v.parse(Name, given.name);
  const group = v.parse(Name, given.package);
  const aliases = v.parse(Aliases, given.aliases ?? given.alias);
  let role: Role | undefined;
  return {
    name: name && group ? `${group}.${name}` : name,
    aliases: name && group ? [name, ...aliases] : aliases,
    hasDescription: "description" in given,
    check() {
      const asTyped = (key: string): string =>
        Object.keys(data).find((typed) => knownKey(schema, typed) === key) ?? key;
      if (!body && Object.keys(data).length === 0) throw new Error("it is empty. Write the role's instructions in it");
      role ??= { path, body, ...optionsOf(given, kind, asTyped, path) };
      return role;
    },
  };
}

function optionsOf(
  given: Record<string, unknown>,
  kind: RoleKind,
  asTyped: (key: string) => string,
  path: string,
): Omit<Role, "path" | "body"> {
  const schema = v.partial(SCHEMAS[kind]);
  const filled = Object.entries(given)
    .filter(([key, value]) => value !== null || EMPTY_MEANS_NONE[kind].includes(key))
    .map(([key, value]) => [key, value === null ? false : value]);
  const result = v.safeParse(schema, Object.fromEntries(filled), { abortPipeEarly: true });
  if (!result.success) throw new Error(describeIssues(result.issues, schema));

  const role: Omit<Role, "path" | "body"> = {
    settings: v.parse(RunSettings, result.output),
    bans: [],
    instructions: [],
    offBy: undefined,
    warnings: [],
    unusedKeys: [],
  };
  const ignored = Object.keys(given).filter((key) => !Object.hasOwn(schema.entries, key));
  const suggestions = ignored.flatMap((key) => likelyTypoOf(key, Object.keys(schema.entries)) ?? []);
  for (const [known, options] of Object.entries(result.output)) {
    if (known in RunSettings.entries) continue;
    const key = asTyped(known);
    const { ban, instruction, isIgnored, isUnused, isOff, warning, refusal, ...values } = options as RoleOptions;
    if (refusal) throw new Error(`"${key}" ${refusal}. Remove it to run the agent without`);
    if (ban) role.bans.push({ ...ban, key });
    if (instruction) role.instructions.push(instruction);
    if (isIgnored) ignored.push(key);
    if (isUnused) role.unusedKeys.push(key);
    if (isOff) role.offBy = `${key}: ${given[known]}`;
    if (warning) role.warnings.push(`${path}: "${key}" ${clip(warning)}.`);
    // An option that an earlier key has set stays.
    Object.assign(role, {
      ...Object.fromEntries(Object.entries(values).filter(([, set]) => set !== undefined)),
      ...role,
    });
  }
  const hint = suggestions.length > 0 ? ` Did you mean ${suggestions.join(", ")}?` : "";
  if (ignored.length > 0)
    role.warnings.push(`${path}: ${quoted(ignored)} ${ignored.length > 1 ? "are" : "is"} ignored.${hint}`);
  return role;
}
