import type { ContextScope, ThinkingLevel } from "../../../protocol/job.ts";

/** A tool by the name that a file gives it, which may be another tool's. */
export interface ToolRule {
  name: string;
  allows: boolean;
  /** The condition on which the file allows it. We cannot check that, so the tool is withheld. */
  condition?: string;
}

/** Rules that a run must pass besides its selectors, so that no call can lift them. */
export interface Ban {
  tools?: ToolRule[];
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
  /** An agent file's list, which stands in for that selector. */
  toolList?: ToolRule[];
  skills?: string[];
  extensions?: string[];
  contextFiles?: ContextScope[];
  context?: "fresh" | "fork";
  replacesPrompt?: boolean;
  /** Adds the five tools to the list, as far as `maxDepth` allows. */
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
  /** Goes at the end of the system prompt. */
  instruction?: string;
  /** The key has no effect here. */
  isIgnored?: boolean;
  /** Its author does not want it run as a subagent. */
  isOff?: boolean;
  /** Phrases that can follow the key. */
  warning?: string;
  refusal?: string;
}
