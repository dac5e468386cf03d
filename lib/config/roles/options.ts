import type { ContextScope, FileRule, ThinkingLevel } from "../../../protocol/job.ts";

/** Allows or denies a tool. The name is as the file wrote it, and may be another program's name for the tool. */
export interface ToolRule {
  name: string;
  allows: boolean;
  /** The condition on which the file allows the tool. We cannot check conditions, so the tool is withheld. */
  condition?: string;
}

/** Rules that a run must pass besides its selectors, so that no call can lift them. */
export interface Ban {
  tools?: ToolRule[];
  files?: FileRule[];
  skills?: string[];
  extensions?: string[];
}

/** What one key of a role's frontmatter asks for, in our terms. */
export interface RoleOptions {
  description?: string;
  model?: string;
  thinking?: ThinkingLevel;
  /** A selector, in Pi's names. */
  tools?: string[];
  /** An agent file's tool list, which is used instead of `tools`. */
  toolList?: ToolRule[];
  skills?: string[];
  extensions?: string[];
  contextFiles?: ContextScope[];
  context?: "fresh" | "fork";
  /** Lets `read` show git's diffs and logs, if the parent has a shell. */
  readsGit?: boolean;
  replacesPrompt?: boolean;
  /** Adds the `subagents_*` tools to the tool list, if `maxDepth` allows. */
  delegates?: boolean;
  worktree?: boolean;
  mode?: "foreground";
  outputSchema?: Record<string, unknown>;
  fallbackModels?: string[];
  maxTurns?: number;
  maxDepth?: number;
  timeoutMs?: number;
  isUnlisted?: boolean;
  ban?: Ban;
  /** Text to append to the system prompt. */
  instruction?: string;
  /** The key has no effect here. */
  isIgnored?: boolean;
  /** The key has no effect here either, but it restricts nothing, so only `doctor` names it. */
  isUnused?: boolean;
  /** The file's author does not want the role to run as a subagent. */
  isOff?: boolean;
  /** `warning` and `refusal` are phrases that follow the key's name in a message. */
  warning?: string;
  refusal?: string;
}
