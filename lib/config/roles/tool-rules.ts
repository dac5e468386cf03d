// The shapes in which agent files allow and deny tools, skills and extensions.

import * as v from "valibot";
import { FileRule } from "../../../protocol/job.ts";
import { normalizeKey } from "../../shared/input/keys.ts";
import { isPlainObject, Patterns } from "../../shared/input/schemas.ts";
import type { Ban, RoleOptions, ToolRule } from "./options.ts";

/** Entries are separated by commas or spaces, though not inside `Bash(git diff:*)` or `{read,grep}`. */
const ENTRY = /(?:\([^()]*\)|\{[^{}]*\}|[^\s,;])+/g;
const SCOPED = /^([\w-]+)\((.*?)\)?$/s;
/** "All except Bash" must not be read as a list that has Bash in it. */
const PROSE = /^(except|excluding|but|not?|never|without)$/i;
const BUILT_IN = ["read", "bash", "edit", "write", "grep", "find", "ls"];
const ACTIONS: Record<string, Permission> = { allow: "allow", true: "allow", ask: "ask", deny: "deny", false: "deny" };

/** In opencode, all of these are one permission. */
const EDITING = ["edit", "write", "patch", "applypatch", "multiedit"];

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

/** opencode 2's form: a list of rules, of which the last that matches wins. */
const PermissionList = v.pipe(
  v.array(v.object({ action: v.string(), resource: v.optional(v.string(), "*"), effect: Permission })),
  v.transform((rules) => {
    const byTool = new Map<string, Record<string, Permission>>();
    for (const { action, resource, effect } of rules) {
      if (action === "*" && resource === "*") byTool.clear();
      const { [resource]: _replaced, ...earlier } = (resource !== "*" && byTool.get(action)) || {};
      byTool.delete(action);
      byTool.set(action, { ...earlier, [resource]: effect });
    }
    return Object.fromEntries(byTool);
  }),
);

/** An action for each tool, or for each pattern of a tool's input. An action alone stands for `*`. */
export const Permissions = v.pipe(
  v.lazy((value) => (Array.isArray(value) ? PermissionList : byPattern(byPattern(Permission)))),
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
  const files = allowedFiles(names);
  const rules = selectorOf(names).flatMap((entry) => {
    if (!entry.startsWith("!")) return ruleFor(scopeOf(entry)?.name ?? entry, true);
    return scopeOf(entry.slice(1)) ? [] : ruleFor(entry.slice(1), false);
  });
  const isWhole = ({ name }: ToolRule): boolean => rules.some((rule) => rule.allows && rule.name === name);
  const kept = rules.filter((rule) => !rule.condition || !isWhole(rule) || names.includes(`!${rule.condition}`));
  const withheld = kept.filter(({ condition }) => condition);
  return { toolList: kept, ban: withheld.length + files.length > 0 ? { tools: withheld, files } : undefined };
}

/** `Edit(docs/**)` limits a tool to those paths, unless the list has the whole tool too. */
function allowedFiles(entries: string[]): FileRule[] {
  const whole = entries.filter((entry) => !scopeOf(entry)).map((entry) => normalizeKey(entry.replace(/\(.*/s, "")));
  const scopes = entries
    .flatMap((entry) => scopeOf(entry) ?? [])
    .filter(({ tool }) => !whole.includes(tool) && !entries.includes("*"));
  return [
    ...scopes.map(({ tool }) => ({ tool, pattern: "*", allows: false })),
    ...scopes.map(({ tool, pattern }) => ({ tool, pattern, allows: true })),
    ...deniedFiles(entries.filter((entry) => entry.startsWith("!")).map((entry) => entry.slice(1))),
  ];
}

function deniedFiles(entries: string[]): FileRule[] {
  return entries
    .flatMap((entry) => scopeOf(entry) ?? [])
    .flatMap(({ tool, pattern }) =>
      (tool === "read" ? [tool] : (["edit", "write"] as const)).map((tool) => ({ tool, pattern, allows: false })),
    );
}

/** Present for a file tool with a path, such as `Read(.env)`. */
function scopeOf(entry: string): { name: string; tool: FileRule["tool"]; pattern: string } | undefined {
  const [, name = "", pattern = "*"] = SCOPED.exec(entry) ?? [];
  const tool = normalizeKey(name).replace("multiedit", "edit");
  return v.is(FileRule.entries.tool, tool) && !/^:?\*+$/.test(pattern) ? { name, tool, pattern } : undefined;
}

export function denyListTerms(entries: string[]): RoleOptions {
  const denied = entries.map((entry) => entry.replace(/^[!-]/, ""));
  const tools = denied.filter((entry) => !scopeOf(entry)).map((entry) => ruleFor(entry, false));
  return {
    ban: {
      tools,
      files: deniedFiles(denied),
      skills: tools.some(({ name }) => normalizeKey(name) === "skill") ? ["!*"] : undefined,
    },
  };
}

function ruleFor(entry: string, allows: boolean): ToolRule {
  const [, name = entry, scope = "*"] = SCOPED.exec(entry) ?? [];
  return /^:?\*+$/.test(scope) ? { name, allows } : { name, allows: false, condition: entry };
}

/** What a list of permissions comes to so far. */
interface Terms extends Pick<RoleOptions, "warning" | "refusal"> {
  ban: Required<Omit<Ban, "extensions">>;
}

function permissionTerms(permissions: Record<string, Record<string, Permission>>): RoleOptions {
  const terms: Terms = { ban: { tools: [], skills: [], files: [] } };
  const named = Object.keys(permissions).map(normalizeKey);
  for (const [name, patterns] of Object.entries(permissions)) {
    const actions = Object.values(patterns);
    const key = normalizeKey(name);
    if (key === "skill") {
      for (const [skill, action] of Object.entries(patterns))
        terms.ban.skills.push(action === "allow" ? skill : `!${skill}`);
    } else if (key === "externaldirectory" && actions.includes("deny")) {
      terms.refusal = `denies ${name}, and a subagent cannot be kept inside a directory`;
    } else if (key === "externaldirectory" || key === "doomloop") {
      const earlier = terms.warning ? `${terms.warning}, and ` : "";
      if (actions.some((action) => action !== "allow")) terms.warning = `${earlier}has no effect on ${name}`;
    } else {
      addToolPermission(terms, name, patterns, fileToolsOf(key, named));
    }
  }
  return terms;
}

/** Patterns can be enforced only for the paths of file tools. Any other tool that has some is withheld. */
function addToolPermission(
  terms: Terms,
  name: string,
  patterns: Record<string, Permission>,
  fileTools: FileRule["tool"][] | undefined,
): void {
  const { ban } = terms;
  const actions = new Set(Object.values(patterns));
  const onlyAllows = !actions.has("ask") && !actions.has("deny");
  const isUnconditional = actions.size === 1 && "*" in patterns && !actions.has("ask");
  const isDeniedSoFar = ban.tools.some((rule) => rule.name === "*" && !rule.allows);
  // Allowing some patterns of a tool has an effect only if an earlier `*` rule denies everything else.
  if (onlyAllows && !isUnconditional && !isDeniedSoFar) return;
  if (name === "*" && !onlyAllows) ban.skills.push("!*");

  const rules = Object.entries(patterns).map(([pattern, action]) => ({ pattern, allows: action === "allow" }));
  const inOrder = [{ pattern: "*", allows: !isDeniedSoFar }, ...rules];
  const effective = inOrder.slice(inOrder.findLastIndex(({ pattern }) => pattern === "*"));
  const allowsSomePaths = effective.length > 1 && effective.some((rule) => rule.allows);
  if (fileTools && allowsSomePaths) {
    for (const tool of fileTools) {
      ban.files.push(...effective.map((rule) => ({ tool, ...rule })));
      ban.tools.push({ name: tool, allows: true, condition: undefined });
    }
    if (actions.has("ask")) terms.warning = `cannot ask here, so ${name} is denied those paths`;
    return;
  }
  const condition = isUnconditional ? undefined : `${name}: ${describe(patterns)}`;
  for (const tool of fileTools ?? [name])
    ban.tools.push({ name: tool, allows: onlyAllows && isUnconditional, condition });
}

/** Pi's file tools that a permission covers. One for editing covers `edit` and `write`, unless they have their own. */
function fileToolsOf(key: string, named: string[]): FileRule["tool"][] | undefined {
  if (key === "read") return [key];
  return EDITING.includes(key)
    ? (["edit", "write"] as const).filter((tool) => tool === key || !named.includes(tool))
    : undefined;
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
