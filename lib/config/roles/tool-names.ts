import { BUILT_IN_TOOLS, type ParentTools } from "../../../protocol/job.ts";
import { normalizeKey } from "../../shared/input/keys.ts";
import { isLiteral, parentHasTool } from "../../shared/input/selector.ts";
import type { ToolRule } from "./options.ts";

export const DELEGATION = "subagents_*";

/** Maps other programs' tool names, normalised by `normalizeKey`, to Pi's. An empty list means Pi has no equivalent. */
const COUNTERPARTS = new Map<string, string[]>(
  Object.entries({
    glob: ["find"],
    list: ["ls"],
    multiedit: ["edit"],
    patch: ["edit"],
    applypatch: ["edit"],
    shell: ["bash"],
    task: [DELEGATION],
    agent: [DELEGATION],
    subagent: [DELEGATION],
    webfetch: ["fetch_content"],
    todowrite: ["todo"],
    todoread: ["todo"],
    askuserquestion: ["question"],
    websearch: [],
    codesearch: [],
    question: [],
    notebookedit: [],
    notebookread: [],
    bashoutput: [],
    killshell: [],
    exitplanmode: [],
    slashcommand: [],
    skill: [],
    lsp: [],
    // Gemini CLI
    readfile: ["read"],
    readmanyfiles: ["read"],
    writefile: ["write"],
    replace: ["edit"],
    runshellcommand: ["bash"],
    grepsearch: ["grep"],
    searchfilecontent: ["grep"],
    listdirectory: ["ls"],
    googlewebsearch: ["web_search"],
    writetodos: ["todo"],
    askuser: ["question"],
    savememory: [],
    // Copilot
    view: ["read"],
    search: ["read", "grep", "find", "ls"],
    codebase: ["read", "grep", "find", "ls"],
    textsearch: ["grep"],
    usages: ["grep"],
    filesearch: ["find"],
    editfiles: ["edit", "write"],
    createfile: ["write"],
    execute: ["bash"],
    terminal: ["bash"],
    runcommands: ["bash"],
    runinterminal: ["bash"],
    customagent: [DELEGATION],
    runsubagent: [DELEGATION],
    fetch: ["fetch_content"],
    web: ["fetch_content", "web_search"],
    todos: ["todo"],
  }),
);
/** An extension's name before its tool's, or one of Copilot's tool sets before a tool in it. */
const GROUP = /^(ext:.*|read|edit|search|execute|web|agent)\/(?!\*)/;
/** `mcp__server__tool` and `mcp:server/tool`. Without a tool, they mean all of the server's. */
const MCP_SPELLINGS = [/^mcp__(.+?)(?:__(.+))?$/, /^mcp:([^/]+)(?:\/(.+))?$/];

/** The selector patterns that a name in an agent file may stand for, whether or not the parent has such a tool. */
export function patternsFor({ name: written, allows }: ToolRule, parent: ParentTools): string[] {
  const name = written.replace(GROUP, "");
  if (name === "*") return [name];
  const mcp = spelledMcpTool(name);
  if (mcp) return [name, mcp];

  const key = normalizeKey(name);
  const sameName = [...BUILT_IN_TOOLS, ...parent.active, ...parent.indirect].filter(
    (tool) => normalizeKey(tool) === key,
  );
  const patterns = [name, ...sameName];
  // To allow an extension's tool that is called `search` or `execute` must not allow Pi's own tools as well.
  if (!allows || sameName.length === 0) patterns.push(...(COUNTERPARTS.get(key) ?? []));
  patterns.push(...toolsOfKnownServers(name, parent));
  // An adapter hides its servers' names, so a ban that fits no tool may still mean `server_tool`.
  const fitsNoTool = sameName.length === 0 && !COUNTERPARTS.has(key) && !isOffered(name, parent);
  if (!allows && fitsNoTool) patterns.push(...toolOfUnknownServer(name));
  return [...new Set(patterns)];
}

/** Whether a pattern can select one of the parent's tools. Only what comes before its first wildcard is compared. */
export function isOffered(pattern: string, parent: ParentTools): boolean {
  const start = fixedStart(pattern);
  return (
    parentHasTool(parent, start) ||
    (!isLiteral(pattern) &&
      [...parent.active, ...parent.indirect, ...parent.pendingNamespaces].some((tool) => tool.startsWith(start)))
  );
}

/** Whether the name is a known tool of Pi or of another program, and so is not a typo. */
export function isFamiliar(name: string): boolean {
  return (
    COUNTERPARTS.has(normalizeKey(name)) ||
    BUILT_IN_TOOLS.includes(normalizeKey(name)) ||
    !isLiteral(name) ||
    /^mcp(__|:)/.test(name)
  );
}

/** Whether a selector certainly keeps a tool. No glob is evaluated, so this is safe to call on Pi's thread. */
export function surelyKeeps(rules: string[], tool: string): boolean {
  const mayRemove = (glob: string): boolean => (isLiteral(glob) ? glob === tool : tool.startsWith(fixedStart(glob)));
  const last = rules.findLast((rule) =>
    rule.startsWith("!") ? mayRemove(rule.slice(1)) : rule === "*" || namesIn(rule).includes(tool),
  );
  return !last?.startsWith("!");
}

/** The names that a rule spells out: `read`, or `{read,grep}`. */
export function namesIn(rule: string): string[] {
  return /^\{(.*)\}$/.exec(rule)?.[1]?.split(",") ?? [rule];
}

/** Pi's pattern for a name that says that it is an MCP server's. */
function spelledMcpTool(name: string): string | undefined {
  for (const spelling of MCP_SPELLINGS) {
    const [, server, tool = "*"] = spelling.exec(name) ?? [];
    if (server) return mcpTool(server, tool);
  }
  return undefined;
}

/** opencode calls a server's tool `server_tool`, and all of its tools `server_*` or `server*`. */
function toolsOfKnownServers(name: string, { active, indirect, pendingNamespaces }: ParentTools): string[] {
  const patterns: string[] = [];
  for (const offered of [...active, ...indirect, ...pendingNamespaces]) {
    const [, server] = /^mcp__(.+?)(?:__|$)/.exec(offered) ?? [];
    if (!server || !underscored(name).startsWith(server)) continue;
    const rest = name.slice(server.length);
    if (rest.startsWith("_")) patterns.push(mcpTool(server, rest.slice(1)));
    else if (rest.startsWith("*")) patterns.push(mcpTool(server, rest));
  }
  return patterns;
}

/** Takes what comes before the first underscore for a server's name. */
function toolOfUnknownServer(name: string): string[] {
  const [, server, tool] = /^(?!subagents_)([a-z\d-]+)_(.+)$/i.exec(name) ?? [];
  return server && tool ? [mcpTool(server, tool)] : [];
}

function fixedStart(pattern: string): string {
  return pattern.split(/[*?[{(]|[+@!]\(/, 1)[0] as string;
}

function mcpTool(server: string, tool: string): string {
  return `mcp__${underscored(server)}__${underscored(tool)}`;
}

/** Spells the name of an MCP server or tool as Pi does. */
function underscored(name: string): string {
  return name.replace(/[^\w*?]/g, "_");
}
