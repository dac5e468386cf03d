import { Minimatch } from "minimatch";
import type { ParentTools } from "../../../protocol/job.ts";

export type Selector = (name: string) => boolean;

/**
 * Everything starts enabled, the last rule that matches wins, and a leading `!` disables.
 * A hostile glob can take exponential time to match, so this never runs on Pi's thread.
 */
export function compileSelector(rules: readonly string[]): Selector {
  const compiled = rules.map((rule) => {
    const enables = !rule.startsWith("!");
    const glob = enables ? rule : rule.slice(1);
    const options = { dot: true, nonegate: true, nocomment: true, windowsPathsNoEscape: true };
    return { enables, matcher: glob === "*" ? undefined : new Minimatch(glob, options) };
  });
  return (name) => {
    const path = name.replaceAll("\\", "/");
    return compiled.findLast(({ matcher }) => matcher?.match(path) ?? true)?.enables ?? true;
  };
}

export function compileAll(lists: readonly string[][]): Selector {
  const selectors = lists.map(compileSelector);
  return (name) => selectors.every((selected) => selected(name));
}

export function isLiteral(pattern: string): boolean {
  return !/[*?[\]{}()]/.test(pattern);
}

export function parentHasTool({ active, indirect, pendingNamespaces }: ParentTools, name: string): boolean {
  return (
    active.includes(name) || indirect.includes(name) || pendingNamespaces.some((space) => name.startsWith(`${space}__`))
  );
}
