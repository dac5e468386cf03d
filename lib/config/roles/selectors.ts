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

interface RoleSelectors {
  /** The parent's tools, with the search tools that the role has asked for. */
  offered: ParentTools;
  layer: SelectorLayer;
  bans: Selectors[];
  warnings: string[];
}

/** A role beside what it was translated to. */
interface Translation extends Pick<RoleSelectors, "offered" | "bans"> {
  role: Role;
  /** The selector for an agent file's tool list. */
  list: string[] | undefined;
  isAvailable(rule: ToolRule): boolean;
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
  const translation: Translation = { role, list, bans, offered, isAvailable };
  requireSomeTool(translation);
  const warnings = [
    ...aboutMissingTools(translation),
    ...(role.delegates && !mayDelegate ? ["it may not delegate, since maxDepth does not allow it"] : []),
    ...aboutBans(translation, called),
    ...aboutWidening(translation, called),
  ].map((phrase) => `${path}: ${phrase}.`);

  const { skills, extensions } = role;
  const unknownTools = list ? "ignore" : "refuse";
  const layer: SelectorLayer = { tools: list ?? role.tools, skills, extensions, base, source: path, unknownTools };
  return { offered, layer, bans, warnings };
}

/** Refuses an allow-list that names tools, if the run would get none of them. */
function requireSomeTool({ role, list, offered, isAvailable }: Translation): void {
  if (!list?.includes("!*")) return;
  const listed = (role.toolList ?? []).filter((rule) => rule.allows || rule.condition);
  if (listed.length === 0 || listed.some((rule) => rule.allows && isAvailable(rule))) return;
  const names = quoted(listed.map(({ name, condition = name }) => condition));
  throw new SubagentError(
    "UNKNOWN_TOOL",
    `${role.path}: none of its tools (${names}) can be given to it here. Name some of ${offered.active.join(", ")}.`,
  );
}

/** A ban on a missing tool matters only if its name may be a typo. */
function aboutMissingTools({ role, isAvailable }: Translation): string[] {
  const rules = [...(role.toolList ?? []), ...role.bans.flatMap(({ tools = [] }) => tools)];
  const missing = rules.filter((rule) => !isAvailable(rule) && (rule.allows || !isFamiliar(rule.name)));
  return missing.length > 0 ? [`this Pi has no tool to pass on for ${quoted(missing.map(({ name }) => name))}`] : [];
}

/** The tools that a ban withholds although the file allows them on a condition, or the file or the call asks for them. */
function aboutBans({ role, list, bans, offered, isAvailable }: Translation, called: string[]): string[] {
  const phrases: string[] = [];
  for (const [at, { key, tools = [] }] of role.bans.entries()) {
    const conditional = tools.filter((rule) => rule.condition && isAvailable(rule));
    if (conditional.length > 0) {
      const conditions = quoted(conditional.flatMap(({ condition }) => condition ?? []));
      const names = quoted(conditional.map(({ name }) => name));
      phrases.push(`"${key}" has ${conditions}, which cannot be checked here, so ${names} is withheld`);
    }
    const banned = bans[at]?.tools ?? [];
    const requested = [...allowedBy(called), ...allowedBy(list).filter((name) => !banned.includes(`!${name}`))];
    const withheld = requested.filter(
      (name) => parentHasTool(offered, name) && !GATEWAYS.includes(name) && !surelyKeeps(banned, name),
    );
    if (withheld.length > 0) phrases.push(`"${key}" withholds ${quoted(withheld)}`);
  }
  return phrases;
}

function aboutWidening({ list }: Translation, called: string[]): string[] {
  if (!list?.length) return [];
  const added = allowedBy(called).filter((rule) => !isLiteral(rule) || !surelyKeeps(list, rule));
  return added.length > 0 ? [`the call widens its "tools" with ${quoted(added)}`] : [];
}

function allowedBy(selector: string[] = []): string[] {
  return selector.filter((rule) => !rule.startsWith("!"));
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
