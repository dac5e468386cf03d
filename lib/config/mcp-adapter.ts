import { BUILT_IN_TOOLS, type ParentTools, type Selectors } from "../../protocol/job.ts";

/** pi-mcp-adapter's tools that can call any tool of any server. */
const GATEWAYS = ["mcp", "mcpScript"];

/**
 * pi-mcp-adapter offers servers' tools under names of its own, which a ban on `mcp__server__tool` would not match. This
 * withholds each of its tools that could reach a banned one.
 */
export function adapterBans(selectors: Selectors[], parent: ParentTools, warnings: string[]): Selectors[] {
  const offered = [...parent.active, ...parent.indirect];
  const banned = selectors.flatMap(({ tools }) => tools.filter((rule) => rule.startsWith("!mcp__")));
  if (banned.length === 0 || !offered.some((name) => GATEWAYS.includes(name))) return [];

  const otherNames = banned.flatMap((rule) => {
    const [, server = "*", tool = "*"] = rule.split("__").map((part) => part.replace(/[-_]/g, "[-_]"));
    const isOneTool = /^[\w[\]-]+$/.test(tool) && !BUILT_IN_TOOLS.includes(tool);
    return [
      `mcp__${server}`,
      `mcp__${server}_${tool}`,
      ...(server === "*" ? [] : [`${server}_${tool}`]),
      ...(isOneTool ? [tool] : []),
    ];
  });
  warnings.push(`The tool "mcp" is withheld, since it could call ${banned[0]?.slice(1)}, which is banned.`);
  return [{ tools: [...GATEWAYS, ...otherNames].map((name) => `!${name}`), skills: [], extensions: [] }];
}
