// Every key that a role or an agent file may have, and what we do with it. docs/roles.md has the same table. A
// value that fails its schema makes the file invalid. If two keys set the same option, the earlier one here wins.

import * as v from "valibot";
import { ContextScope, ThinkingLevel } from "../../../protocol/job.ts";
import { normalizeKey } from "../../shared/input/keys.ts";
import { asList, isPlainObject, nonBlank, Patterns, wholeNumber } from "../../shared/input/schemas.ts";
import { UnsupportedKey } from "../settings.ts";
import type { RoleOptions } from "./options.ts";
import {
  allow,
  allowListTerms,
  allowOnly,
  deny,
  denyListTerms,
  extensionPatterns,
  isExtensionName,
  Names,
  Permissions,
  selectorOf,
} from "./tool-rules.ts";

type RoleKeySchema = v.GenericSchema<unknown, RoleOptions>;

const IGNORED: RoleOptions = { isIgnored: true };
const UNUSED: RoleOptions = { isUnused: true };
const READ_ONLY: RoleOptions = { ban: { tools: [deny("*"), ...["read", "grep", "find", "ls"].map(allow)] } };
const NO_DELEGATION: RoleOptions = { ban: { tools: [deny("subagent")] } };

const Text = v.pipe(v.string(), nonBlank, v.trim());
const List = coerced(asList, v.array(Text));
const Flag = coerced((word) => {
  if (/^(true|yes|on)$/i.test(String(word))) return true;
  return /^(false|no|off)$/i.test(String(word)) ? false : word;
}, v.boolean());
const Count = coerced((count) => (typeof count === "string" && /^\d+$/.test(count) ? +count : count), wholeNumber(0));
const Level = coerced(
  (level) => (/^(false|none)$/i.test(String(level)) ? "off" : normalizeKey(String(level))),
  ThinkingLevel,
);
/** A list is a selector. A comma string is an allow-list, and `true` and `false` mean all and none. */
const Selector = coerced((value) => {
  if (value === true || value === "all") return [];
  if (value === false || value === "none") return ["!*"];
  return typeof value === "string" ? allowOnly(asList(value) as string[]) : value;
}, Patterns);

const noEffect = key(v.unknown(), () => ({}));
const thinking = key(Level, (thinking) => ({ thinking }));
const replacesPrompt = key(Flag, (replacesPrompt) => ({ replacesPrompt }));
const promptMode = choice({ replace: { replacesPrompt: true }, append: { replacesPrompt: false } });
const context = choice({ fresh: { context: "fresh" }, fork: { context: "fork" } });
const denyList = key(Names, denyListTerms);
const skillList = key(Names, (names) => ({ skills: selectorOf(names) }));
const extensionList = key(Names, (names) => {
  const path = names.find((name) => !isExtensionName(name) && !/^(!|\*|builtin:)/.test(name));
  return {
    extensions: selectorOf(names.flatMap(extensionPatterns)),
    warning: path && `can only choose among the parent's, so ${path} is loaded only if it is one`,
  };
});
const turnLimit = key(Count, (turns) => ({ maxTurns: turns || undefined }));
const background = optionally(flag({}, { mode: "foreground" }));
const subagentList = key(Names, (names) => {
  if (names.includes("*")) return { delegates: true };
  const warning = "cannot be checked here, so this agent may not delegate at all";
  return { ...NO_DELEGATION, warning: names.length > 0 ? warning : undefined };
});

/** These restrict nothing. A key that is not known at all may, so it is a warning in each run. */
const UNUSED_KEYS = [
  ...["temperature", "topP", "topK", "seed", "textVerbosity", "reasoningSummary", "memory", "initialPrompt"],
  ...["argumentHint", "handoffs", "userInvocable", "target", "title", "icon", "emoji", "priority", "type"],
  ...["capabilities", "expertise", "examples", "keywords", "triggers", "metadata", "defaultProgress"],
];

export const ROLE_KEYS = {
  description: key(Text, (text) => ({ description: text.replace(/(?:\s|\\+n)+/g, " ") })),
  model: key(Text, modelWithVariant),
  thinking,
  tools: toolsOr(key(Selector, (tools) => ({ tools }))),
  skills: key(Selector, (skills) => ({ skills })),
  extensions: key(Selector, (extensions) => ({ extensions })),
  contextFiles: key(coerced(asList, v.array(ContextScope)), (contextFiles) => ({ contextFiles })),
  context,
  readsGit: key(Flag, (readsGit) => ({ readsGit })),
  overrideSystemPrompt: replacesPrompt,
  isSystemPrompt: replacesPrompt,
  disabledAgentResources: key(UnsupportedKey, () => ({})),

  // Tools
  allowedTools: key(Names, (names) => ({ ban: { tools: allowListTerms(names).toolList } })),
  disallowedTools: denyList,
  excludeTools: denyList,
  permission: Permissions,
  permissions: Permissions,
  permissionMode: choice({
    plan: READ_ONLY,
    dontAsk: IGNORED,
    default: {},
    manual: {},
    acceptEdits: {},
    auto: {},
    bypassPermissions: {},
  }),
  readonly: flag(READ_ONLY, {}),

  // Skills and extensions
  skill: skillList,
  inheritSkills: skillList,
  inheritExtensions: extensionList,
  excludeExtensions: key(Names, (names) => ({
    ban: { extensions: names.flatMap(extensionPatterns).map((pattern) => `!${pattern}`) },
  })),
  isolated: flag({ contextFiles: [], ban: { ...NO_DELEGATION.ban, skills: ["!*"], extensions: ["!*"] } }, {}),

  // Prompt and context
  systemPromptMode: promptMode,
  promptMode,
  inheritProjectContext: flag({}, { contextFiles: [] }),
  omitClaudeMd: flag({ contextFiles: [] }, {}),
  inheritGlobalContext: flag({}, { contextFiles: ["project", "cwd"] }),
  inheritContext: flag({ context: "fork" }, {}),
  defaultContext: context,
  defaultReads: optionally(
    key(List, (files) => ({ instruction: `First read those of these files that exist: ${files.join(", ")}` })),
  ),
  criticalSystemReminder_EXPERIMENTAL: optionally(key(Text, (instruction) => ({ instruction }))),
  outputSchema: key(v.custom<Record<string, unknown>>(isPlainObject, "must be a JSON Schema"), (outputSchema) => ({
    outputSchema,
  })),

  // Models
  effort: optionally(thinking),
  reasoningEffort: optionally(thinking),
  variant: optionally(thinking),
  fallbackModel: optionally(key(List, (fallbackModels) => ({ fallbackModels }))),

  // Limits
  maxTurns: turnLimit,
  steps: turnLimit,
  maxSteps: turnLimit,
  timeoutMs: key(Count, (ms) => ({ timeoutMs: ms || undefined })),
  timeoutMins: key(Count, (minutes) => ({ timeoutMs: minutes * 60_000 || undefined })),
  maxSubagentDepth: key(Count, (depth) => ({ maxDepth: Math.max(depth, 1) })),
  allowNestedSubagents: flag({ delegates: true }, NO_DELEGATION),
  allowedSubagents: subagentList,
  allowedAgents: subagentList,

  // Whether, where and how it runs
  enabled: flag({}, { isOff: true }),
  disable: flag({ isOff: true }, {}),
  disabled: flag({ isOff: true }, {}),
  mode: optionally(choice({ subagent: {}, all: {}, primary: { isOff: true } })),
  advertise: optionally(flag({}, { isUnlisted: true })),
  isolation: coerced(
    (place) => (/^(false|none|no)$/i.test(String(place)) ? "off" : normalizeKey(String(place))),
    choice({ worktree: { worktree: true }, off: { worktree: false } }),
  ),
  async: background,
  background,
  runInBackground: background,
  persistSession: optionally(flag({}, IGNORED)),
  outputTranscript: optionally(flag({}, IGNORED)),
  hooks: key(v.unknown(), (hooks) =>
    /"(PreToolUse|PermissionRequest)"/i.test(JSON.stringify(hooks))
      ? { refusal: "may block tool calls, and Pi does not run them" }
      : IGNORED,
  ),
  runner: key(v.unknown(), (runner) =>
    isPlainObject(runner) && runner.type === "pi"
      ? {}
      : { refusal: "makes this agent another program, and a subagent is always a Pi session" },
  ),
  kind: key(v.unknown(), (kind) => (kind === "remote" ? { refusal: "makes this agent a remote service" } : {})),
  launcher: key(v.unknown(), () => ({ refusal: "wraps this agent in a sandbox or the like, which we cannot start" })),
  machine: key(v.unknown(), () => ({ refusal: "keeps this agent off this machine, where it would run" })),

  // Sampling options, and hints for other tools' interfaces
  ...Object.fromEntries(UNUSED_KEYS.map((name) => [name, key(v.unknown(), () => UNUSED)])),

  // The first four keys name the role, and `parseRole` reads them. The others are only for human readers.
  name: noEffect,
  package: noEffect,
  aliases: noEffect,
  alias: noEffect,
  displayName: noEffect,
  color: noEffect,
  hidden: noEffect,
  version: noEffect,
  author: noEffect,
  license: noEffect,
  category: noEffect,
  tags: noEffect,
  created: noEffect,
  updated: noEffect,
} satisfies Record<string, RoleKeySchema>;

/** In an agent file every list is an allow-list, and `thinking` may be a provider's own option. */
export const AGENT_KEYS = {
  ...ROLE_KEYS,
  description: optionally(ROLE_KEYS.description),
  // Copilot lists models in order of preference.
  model: coerced((model) => (Array.isArray(model) ? model[0] : model), ROLE_KEYS.model),
  thinking: optionally(thinking),
  tools: toolsOr(key(Names, allowListTerms)),
  skills: skillList,
  extensions: extensionList,
} satisfies Record<string, RoleKeySchema>;

/** opencode writes a thinking level as `model#variant`. */
function modelWithVariant(text: string): RoleOptions {
  const [, model = text, variant] = /^(.+)#([\w-]+)$/.exec(text) ?? [];
  if (variant === undefined) return { model };
  const level = v.safeParse(Level, variant);
  return level.success ? { model, thinking: level.output } : { model, warning: `has the unknown variant ${variant}` };
}

function key<Value>(schema: v.GenericSchema<unknown, Value>, optionsOf: (value: Value) => RoleOptions): RoleKeySchema {
  return v.pipe(schema, v.transform(optionsOf));
}

function flag(on: RoleOptions, off: RoleOptions): RoleKeySchema {
  return key(Flag, (isOn) => (isOn ? on : off));
}

function choice(choices: Record<string, RoleOptions>): RoleKeySchema {
  return key(v.picklist(Object.keys(choices)), (chosen) => choices[chosen] as RoleOptions);
}

/** Ignores an invalid value instead of refusing the file. Use it only for keys that restrict nothing. */
function optionally(schema: RoleKeySchema): RoleKeySchema {
  return v.fallback(schema, UNUSED);
}

function toolsOr(list: RoleKeySchema): RoleKeySchema {
  return v.lazy((value) => (isPlainObject(value) ? Permissions : list));
}

function coerced<Value>(
  coerce: (value: unknown) => unknown,
  schema: v.BaseSchema<unknown, Value, v.BaseIssue<unknown>>,
): v.GenericSchema<unknown, Value> {
  return v.pipe(v.unknown(), v.transform(coerce), schema);
}
