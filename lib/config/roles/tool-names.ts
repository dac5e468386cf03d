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

/** The selector patterns that a name in an agent file may stand for, whether or not the parent has such a tool. */
export function patternsFor({ name: written, allows }: ToolRule, parent: ParentTools): string[] {
  const name = written.replace(GROUP, "");
  if (name === "*") return [name];
  const mcp = /^mcp(?:__(.+?)(?:__(.+))?|:([^/]+)(?:\/(.+))?)$/.exec(name);
  if (mcp) return [name, mcpTool(mcp[1] ?? mcp[3] ?? "", mcp[2] ?? mcp[4] ?? "*")];

  const tools = [...parent.active, ...parent.indirect];
  // opencode calls a server's tool `server_tool`.
  const servers = [...tools, ...parent.pendingNamespaces].flatMap(
    (tool) => /^mcp__(.+?)(?:__|$)/.exec(tool)?.[1] ?? [],
  );
  const ofServers = servers.flatMap((server) => {
    const rest = underscored(name).startsWith(server) ? name.slice(server.length) : "";
    return /^[_*]/.test(rest) ? mcpTool(server, rest.replace(/^_/, "")) : [];
  });
  const sameName = [...BUILT_IN_TOOLS, ...tools].filter((tool) => normalizeKey(tool) === normalizeKey(name));
  // To allow an extension's tool that is called `search` or `execute` must not allow Pi's own tools as well.
  const counterparts = allows && sameName.length > 0 ? [] : (COUNTERPARTS.get(normalizeKey(name)) ?? []);
  // An adapter hides its servers' names, so a ban that fits no tool may still mean `server_tool`.
  const isUnknown =
    !allows && !COUNTERPARTS.has(normalizeKey(name)) && !isOffered(name, parent) && sameName.length === 0;
  const [, server, tool] = (isUnknown && /^(?!subagents_)([a-z\d-]+)_(.+)$/i.exec(name)) || [];
  return [
    ...new Set([name, ...sameName, ...counterparts, ...ofServers, ...(server && tool ? [mcpTool(server, tool)] : [])]),
  ];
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
