import type { ParentTools, Selectors } from "../../protocol/job.ts";
import { SEARCH_TOOLS, type SessionPlan } from "../../protocol/job.ts";
import { SubagentError } from "../shared/errors.ts";
import { compileAll, isLiteral, parentHasTool } from "../shared/input/selector.ts";
import { nearest } from "../shared/input/suggest.ts";
import { clip } from "../shared/text/wording.ts";

/** The selectors of one settings file, role or call. */
export interface SelectorLayer {
  tools?: string[];
  skills?: string[];
  extensions?: string[];
  /** The directory that extension paths are relative to. */
  base: string;
  /** Names the layer in a message. */
  source: string;
  /** What to do when the layer names a tool that the parent lacks. */
  unknownTools: "ignore" | "refuse";
}

/** Joins the layers in order. Only names are checked here; globs are matched in the worker. */
export function joinSelectors(layers: SelectorLayer[], parent: ParentTools, warnings: string[]): Selectors {
  const first = layers.find(({ tools }) => tools?.length);
  if (first?.tools?.every((rule) => !/^(!|\*+$)/.test(rule))) {
    const allowList = clip(JSON.stringify(["!*", ...first.tools]));
    warnings.push(
      `${first.source} restricts no tool, since all start enabled. To allow only its tools, write ${allowList}.`,
    );
  }
  return {
    tools: layers.flatMap((layer) => (layer.tools ?? []).map((rule) => checkTool(rule, layer, parent))),
    skills: layers.flatMap(({ skills }) => skills ?? []),
    extensions: layers.flatMap(({ extensions = [], base }) => extensions.map((pattern) => ({ pattern, base }))),
  };
}

function checkTool(rule: string, { source, unknownTools }: SelectorLayer, parent: ParentTools): string {
  if (unknownTools === "ignore" || rule.startsWith("!") || !isLiteral(rule) || parentHasTool(parent, rule)) return rule;
  const reason = `${source} names the tool "${clip(rule)}", which is not one that the parent can pass on.`;
  const inactive = SEARCH_TOOLS.includes(rule) ? " Pi leaves it inactive, but a role that names it gets it." : "";
  throw new SubagentError(
    "UNKNOWN_TOOL",
    `${reason}${inactive} Nearest: ${nearest(rule, [...parent.active, ...parent.indirect])}.`,
  );
}

/** The names of the parent's tools that pass all of a session's selectors. */
export function selectedTools({ parentTools, selectors }: SessionPlan): string[] {
  return [...parentTools.active, ...parentTools.indirect].filter(compileAll(selectors.map(({ tools }) => tools)));
}

export const READING_TOOLS = ["read", "grep", "find", "ls"];

/** A tool that has yet to register may be one that writes. */
export function mayUseWritingTools(session: SessionPlan): boolean {
  const hasPendingTools = session.parentTools.pendingNamespaces.length > 0;
  return hasPendingTools || selectedTools(session).some((tool) => !READING_TOOLS.includes(tool));
}
