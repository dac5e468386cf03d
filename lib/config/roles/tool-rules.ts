// The shapes in which agent files allow and deny tools, skills and extensions.

import * as v from "valibot";
import { normalizeKey } from "../../input/keys.ts";
import { isPlainObject, Patterns } from "../../input/schemas.ts";
import type { Ban, RoleOptions, ToolRule } from "./options.ts";

/** Entries are separated by commas or spaces, though not inside `Bash(git diff:*)` or `{read,grep}`. */
const ENTRY = /(?:\([^()]*\)|\{[^{}]*\}|[^\s,;])+/g;
const SCOPED = /^([\w-]+)\((.*?)\)?$/s;
/** "All except Bash" must not be read as a list that has Bash in it. */
const PROSE = /^(except|excluding|but|not?|never|without)$/i;
const BUILT_IN = ["read", "bash", "edit", "write", "grep", "find", "ls"];
const ACTIONS: Record<string, Permission> = { allow: "allow", true: "allow", ask: "ask", deny: "deny", false: "deny" };

type Permission = "allow" | "ask" | "deny";

export const allow = (name: string): ToolRule => ({ name, allows: true });
export const deny = (name: string): ToolRule => ({ name, allows: false });

/** A list of names, or one string of them. `true` and `all` become `*`; `false` and `none` become an empty list. */
export const Names = v.pipe(
  v.unknown(),
  v.transform((value) => {
    if (/^(true|all|all tools)$/i.test(String(value))) return ["*"];
    if (/^(false|none)$/i.test(String(value))) return [];
    return [value]
      .flat()
      .flatMap((part) => (typeof part === "string" ? (part.replaceAll(" (", "(").match(ENTRY) ?? []) : [part]));
  }),
  Patterns,
  v.check((names) => !names.some((name) => PROSE.test(name)), "must be a list of names, and not a sentence"),
);

const Permission = v.pipe(
  v.unknown(),
  v.transform((word) => ACTIONS[normalizeKey(String(word))] ?? word),
  v.picklist(["allow", "ask", "deny"]),
);

/** An action for each tool, or for each pattern of a tool's input. An action alone stands for `*`. */
export const Permissions = v.pipe(
  byPattern(byPattern(Permission)),
  v.maxEntries(256, "must have at most 256 tools"),
  v.transform(permissionTerms),
);

function byPattern<Schema extends v.GenericSchema>(schema: Schema) {
  return v.pipe(
    v.unknown(),
    v.transform((value) => (isPlainObject(value) ? value : { "*": value })),
    v.record(v.string(), schema),
  );
}

/** Turns a list into an allow-list selector. A list of nothing but exclusions is unchanged, and allows the rest. */
export function allowOnly(rules: string[]): string[] {
  return rules.length > 0 && rules.every((rule) => rule.startsWith("!")) ? rules : ["!*", ...rules];
}

/** In an agent file, `*` adds no restriction, and does not lift any restriction from the settings. */
export function selectorOf(entries: string[]): string[] {
  return entries.includes("*") ? entries.filter((entry) => entry.startsWith("!")) : allowOnly(entries);
}

export function allowListTerms(entries: string[]): RoleOptions {
  // In a list that also names an extension's tools, `*` means only Pi's built-in tools.
  const all = entries.some((entry) => entry.startsWith("ext:")) ? BUILT_IN : undefined;
  const names = entries.flatMap((entry) => (entry === "*" && all ? all : entry.replace(/^-/, "!")));
  const rules = selectorOf(names).map((entry) =>
    entry.startsWith("!") ? ruleFor(entry.slice(1), false) : ruleFor(entry, true),
  );
  const isWhole = ({ name }: ToolRule): boolean => rules.some((rule) => rule.allows && rule.name === name);
  const kept = rules.filter((rule) => !rule.condition || !isWhole(rule) || names.includes(`!${rule.condition}`));
  const withheld = kept.filter(({ condition }) => condition);
  return { toolList: kept, ban: withheld.length > 0 ? { tools: withheld } : undefined };
}

export function denyListTerms(entries: string[]): RoleOptions {
  const tools = entries.map((entry) => ruleFor(entry.replace(/^[!-]/, ""), false));
  return { ban: { tools, skills: tools.some(({ name }) => normalizeKey(name) === "skill") ? ["!*"] : undefined } };
}

function ruleFor(entry: string, allows: boolean): ToolRule {
  const [, name = entry, scope = "*"] = SCOPED.exec(entry) ?? [];
  return /^:?\*+$/.test(scope) ? { name, allows } : { name, allows: false, condition: entry };
}

function permissionTerms(permissions: Record<string, Record<string, Permission>>): RoleOptions {
  const options: RoleOptions = {};
  const ban = { tools: [] as ToolRule[], skills: [] as string[] } satisfies Ban;
  const named = Object.keys(permissions).map(normalizeKey);
  for (const [name, patterns] of Object.entries(permissions)) {
    const actions = new Set(Object.values(patterns));
    const allows = !actions.has("ask") && !actions.has("deny");
    const key = normalizeKey(name);
    if (key === "skill") {
      ban.skills.push(...Object.entries(patterns).map(([skill, action]) => (action === "allow" ? skill : `!${skill}`)));
    } else if (key === "externaldirectory" && actions.has("deny")) {
      options.refusal = `denies ${name}, and a subagent cannot be kept inside a directory`;
    } else if (key === "externaldirectory" || key === "doomloop") {
      if (!allows) options.warning = `${options.warning ? `${options.warning}, and ` : ""}has no effect on ${name}`;
    } else if (!(["patch", "multiedit"].includes(key) && named.includes("edit"))) {
      const isWhole = actions.size === 1 && "*" in patterns && !actions.has("ask");
      // Allowing some patterns of a tool has an effect only if an earlier `*` rule denies everything else.
      if (allows && !isWhole && !ban.tools.some((rule) => rule.name === "*" && !rule.allows)) continue;
      if (name === "*" && !allows) ban.skills.push("!*");
      const rule = {
        name,
        allows: allows && isWhole,
        condition: isWhole ? undefined : `${name}: ${describe(patterns)}`,
      };
      // The permission to edit covers every way of changing a file, unless `write` has its own.
      ban.tools.push(rule, ...(key === "edit" && !named.includes("write") ? [{ ...rule, name: "write" }] : []));
    }
  }
  return { ...options, ban };
}

function describe(patterns: Record<string, Permission>): string {
  const { "*": all, ...others } = patterns;
  return all && Object.keys(others).length === 0 ? all : JSON.stringify(patterns);
}

export function isExtensionName(entry: string): boolean {
  return /^(?:@[\w.-]+\/)?[\w-]+$/.test(entry);
}

/** The globs for an extension's name, which may be the name of its file, its folder or its package. */
export function extensionPatterns(entry: string): string[] {
  if (!isExtensionName(entry)) return [entry];
  return [...new Set([entry, entry.toLowerCase()])].flatMap((name) => [
    `**/${name}.{ts,js}`,
    `**/${name}/**`,
    `builtin:${name}`,
  ]);
}
