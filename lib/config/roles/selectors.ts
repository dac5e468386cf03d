import { dirname } from "node:path";
import type { ParentTools, Selectors } from "../../../protocol/job.ts";
import { SEARCH_TOOLS } from "../../../protocol/job.ts";
import type { Parent } from "../../domain/parent.ts";
import { SubagentError } from "../../shared/errors.ts";
import { isLiteral, parentHasTool } from "../../shared/input/selector.ts";
import { quoted } from "../../shared/input/suggest.ts";
import type { SelectorLayer } from "../selectors.ts";
import type { Role } from "./file.ts";
import type { ToolRule } from "./options.ts";
import { DELEGATION, isFamiliar, isOffered, namesIn, patternsFor, surelyKeeps } from "./tool-names.ts";

const SHELLS = ["bash", "powershell"];
/** The tools through which indirect tools are called. They cannot reach a tool that is not selected. */
const GATEWAYS = ["codemode", "tool_search"];

export interface RoleSelectors {
  /** The parent's tools, with the search tools that the role has asked for. */
  offered: ParentTools;
  layer: SelectorLayer;
  bans: Selectors[];
  warnings: string[];
}

/** Translates a role's lists and bans into selectors that use the names of the parent's tools. */
export function selectorsOf(role: Role, parent: Parent, mayDelegate: boolean, called: string[] = []): RoleSelectors {
  const { path } = role;
  const base = dirname(path);
  const list = role.toolList && translate(role.toolList, parent.tools);
  const bans = role.bans.map(({ tools = [], skills = [], extensions = [], files }) => ({
    ...(files?.length && { files }),
    tools: translate(tools, parent.tools),
    skills,
    extensions: extensions.map((pattern) => ({ pattern, base })),
  }));
  const offered = withSearchTools(parent, [...(list ?? role.tools ?? []), ...bans.flatMap(({ tools }) => tools)]);
  if (list?.includes("!*")) list.push(...(role.delegates ? [DELEGATION] : []), ...gatewaysFor(list, offered));
  for (const { tools } of bans) if (tools.includes("!*")) tools.push(...gatewaysFor(tools, offered));

  const isAvailable = (rule: ToolRule): boolean =>
    patternsFor(rule, offered).some((it) => (it.startsWith("subagents_") ? mayDelegate : isOffered(it, offered)));
  const listed = list?.includes("!*") ? (role.toolList ?? []).filter((rule) => rule.allows || rule.condition) : [];
  if (listed.length > 0 && !listed.some((rule) => rule.allows && isAvailable(rule))) {
    const names = quoted(listed.map(({ name, condition = name }) => condition));
    throw new SubagentError(
      "UNKNOWN_TOOL",
      `${path}: none of its tools (${names}) can be given to it here. Name some of ${offered.active.join(", ")}.`,
    );
  }

  const warnings: string[] = [];
  const warn = (names: string[], sentence: (list: string) => string): void => {
    if (names.length > 0) warnings.push(`${path}: ${sentence(quoted(names))}.`);
  };
  const rules = [...(role.toolList ?? []), ...role.bans.flatMap(({ tools = [] }) => tools)];
  warn(
    rules.filter((rule) => !isAvailable(rule) && (rule.allows || !isFamiliar(rule.name))).map(({ name }) => name),
    (names) => `this Pi has no tool to pass on for ${names}`,
  );
  if (role.delegates && !mayDelegate) warnings.push(`${path}: it may not delegate, since maxDepth does not allow it.`);
  const wanted = (selector: string[] = []): string[] => selector.filter((rule) => !rule.startsWith("!"));
  for (const [at, { key, tools = [] }] of role.bans.entries()) {
    const limited = tools.filter((rule) => rule.condition && isAvailable(rule));
    warn(
      limited.map(({ condition }) => condition as string),
      (conditions) =>
        `"${key}" has ${conditions}, which cannot be checked here, so ${quoted(limited.map(({ name }) => name))} is withheld`,
    );
    const banned = bans[at]?.tools ?? [];
    const requested = [...wanted(called), ...wanted(list).filter((name) => !banned.includes(`!${name}`))];
    warn(
      requested.filter(
        (name) => parentHasTool(offered, name) && !GATEWAYS.includes(name) && !surelyKeeps(banned, name),
      ),
      (names) => `"${key}" withholds ${names}`,
    );
  }
  warn(
    wanted(list && called).filter((rule) => (isLiteral(rule) ? !surelyKeeps(list ?? [], rule) : list?.length)),
    (names) => `the call widens its "tools" with ${names}`,
  );

  const { skills, extensions } = role;
  const unknownTools = list ? "ignore" : "refuse";
  const layer: SelectorLayer = { tools: list ?? role.tools, skills, extensions, base, source: path, unknownTools };
  return { offered, layer, bans, warnings };
}

/** Converts tool rules to selector patterns. Denying `bash` also denies `powershell`. */
function translate(rules: ToolRule[], parent: ParentTools): string[] {
  return rules.flatMap((rule) => {
    const patterns = patternsFor(rule, parent);
    if (rule.allows) return patterns;
    return [...patterns, ...(patterns.includes("bash") ? ["powershell"] : [])].map((pattern) => `!${pattern}`);
  });
}

/** Adds the search tools that the rules name, if the parent has a shell: a shell can do all that they can. */
function withSearchTools(parent: Parent, rules: string[]): ParentTools {
  const { tools } = parent;
  if (!hasShell(parent)) return tools;
  const named = rules.flatMap(namesIn);
  const added = SEARCH_TOOLS.filter((tool) => named.includes(tool) && !tools.active.includes(tool));
  return { ...tools, active: [...tools.active, ...added] };
}

export function hasShell({ tools, inherited }: Parent): boolean {
  return SHELLS.some(
    (shell) =>
      parentHasTool(tools, shell) && (inherited?.limits ?? []).every((limit) => surelyKeeps(limit.tools, shell)),
  );
}

function gatewaysFor(rules: string[], parent: ParentTools): string[] {
  const indirect = { ...parent, active: [] };
  const isNeeded = rules.some((rule) => !rule.startsWith("!") && isOffered(rule, indirect));
  return isNeeded ? GATEWAYS.filter((gateway) => !rules.includes(`!${gateway}`)) : [];
}
