import type { AnyModel, Api, Model } from "@earendil-works/pi-ai";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { Confinement } from "./sandbox.ts";

/** A schema for one of Pi's own objects, which we pass along without validating its fields. */
export function opaque<T>(): v.CustomSchema<T, undefined> {
  return v.custom<T>((input) => typeof input === "object" && input !== null);
}

const Names = v.array(v.string());

export const ThinkingLevel = v.picklist(["off", "minimal", "low", "medium", "high", "xhigh", "max"]);
export type ThinkingLevel = v.InferOutput<typeof ThinkingLevel>;

export const ContextScope = v.picklist(["global", "project", "cwd"]);
export type ContextScope = v.InferOutput<typeof ContextScope>;

export const BUILT_IN_TOOLS = ["read", "bash", "powershell", "edit", "write", "grep", "find", "ls"];

/** Pi leaves these inactive, since a shell can do the same. */
export const SEARCH_TOOLS = ["grep", "find", "ls"];

export const ParentTools = v.object({
  /** Offered to the parent's model. */
  active: Names,
  /** Reachable only through codemode or tool search. */
  indirect: Names,
  /** MCP namespaces that are still connecting, so their tools have no names yet. */
  pendingNamespaces: Names,
  /** Built-in tools that an extension replaces, perhaps to restrict them. */
  replaced: v.optional(v.array(v.object({ name: v.string(), path: v.string() }))),
});
export type ParentTools = v.InferOutput<typeof ParentTools>;

export const Environment = v.record(v.string(), v.optional(v.string()));

/** What the parent's command line says about resources. Local paths are absolute. */
export const ParentFlags = v.object({
  noExtensions: v.boolean(),
  noSkills: v.boolean(),
  noMcp: v.boolean(),
  noContextFiles: v.boolean(),
  extensions: Names,
  skills: Names,
  extensionFlags: v.array(v.tuple([v.string(), v.union([v.string(), v.boolean()])])),
});
export type ParentFlags = v.InferOutput<typeof ParentFlags>;

/** A selector rule for extensions, with the directory that its path is relative to. */
export const PathRule = v.object({ pattern: v.string(), base: v.string() });
export type PathRule = v.InferOutput<typeof PathRule>;

/** Allows or denies a file tool the paths that match. Of a tool's rules, the last that matches wins. */
export const FileRule = v.object({
  tool: v.picklist(["read", "edit", "write"]),
  pattern: v.string(),
  allows: v.boolean(),
});
export type FileRule = v.InferOutput<typeof FileRule>;

export const Selectors = v.object({
  tools: Names,
  skills: Names,
  extensions: v.array(PathRule),
  files: v.optional(v.array(FileRule)),
});
export type Selectors = v.InferOutput<typeof Selectors>;

/** The child's session, resolved from settings, role and call. It is the same for each attempt of a run. */
export const SessionPlan = v.object({
  agentDir: v.string(),
  /** Where settings, context files and other resources come from, also when the run works in a worktree. */
  projectDir: v.string(),
  trusted: v.boolean(),
  hasUI: v.boolean(),
  model: opaque<Model<Api>>(),
  thinking: ThinkingLevel,
  parentTools: ParentTools,
  parentFlags: ParentFlags,
  /** The selectors of this run and of each ancestor run. A resource must pass them all. */
  selectors: v.array(Selectors),
  contextFiles: v.array(ContextScope),
  /** Replaces Pi's base prompt. The empty string asks for Pi's stock prompt. */
  basePrompt: v.optional(v.string()),
  /** Whether `basePrompt` is a role's, whose author then decides what the subagent is told. */
  isRolePrompt: v.optional(v.boolean()),
  appendPrompt: v.optional(v.string()),
  /** Whether `read` also shows git's diffs and logs. */
  readsGit: v.optional(v.boolean()),
  outputSchema: v.optional(opaque<Record<string, unknown>>()),
});
export type SessionPlan = v.InferOutput<typeof SessionPlan>;

/** The `customType` of the transcript entry after which a run's own messages begin. Those before it were copied. */
export const RUN_START = "subagent-start";
export interface RunStart {
  /** If true, the run finishes the copied conversation's task. Otherwise it has a new one. */
  isSameTask: boolean;
}

/** One attempt of one run: everything that a worker needs, as plain data. */
export const Job = v.object({
  runId: v.string(),
  session: SessionPlan,
  sessionName: v.string(),
  cwd: v.string(),
  /** What the system prompt says in place of `cwd`. */
  cwdInPrompt: v.optional(v.string()),
  /** The roots of the run's worktree and of the directory that it copies, and when the run started. */
  worktree: v.optional(v.object({ path: v.string(), parent: v.string(), startedAt: v.number() })),
  env: Environment,
  /** What the extensions of the session that this one goes on from had changed in `env`. */
  envChanges: v.optional(Environment),
  /** The credentials to mask in the transcript, the log and what is reported. */
  secrets: v.optional(v.array(v.string())),
  /** The models of every type that the parent can use, for extensions that look one up. */
  catalog: opaque<AnyModel[]>(),
  task: v.object({
    /** It is not sent if the task has begun. The attempt then goes on from the end of the transcript. */
    text: v.string(),
    /** A message that says where the run works. It is sent unless the conversation already contains it. */
    place: v.optional(v.string()),
  }),
  /** `held` counts the steering messages known to be in the conversation. `later` has the other accepted ones. */
  steering: v.object({ held: v.number(), later: Names }),
  /** The five tools, for a run that may delegate. */
  delegation: v.array(opaque<Pick<ToolDefinition, "name" | "label" | "description" | "parameters">>()),
  /** Whether each tool call must first pass the parent's permission check. */
  checksToolCalls: v.optional(v.boolean()),
  reportsFileReads: v.optional(v.boolean()),
  transcriptPath: v.string(),
  logPath: v.string(),
  graceMs: v.number(),
  /** The limits of the agent's tools, and those of the verify command. */
  sandbox: v.optional(v.object({ agent: Confinement, verify: Confinement })),
  /** Whether other runs may be in the same worker. */
  isShared: v.boolean(),
});
export type Job = v.InferOutput<typeof Job>;
