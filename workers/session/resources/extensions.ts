import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, isAbsolute, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Extension, ResolvedResource } from "@earendil-works/pi-coding-agent";
import { escape as escapeGlob } from "minimatch";
import { compileAll, isLiteral, type Selector } from "../../../lib/shared/input/selector.ts";
import type { ParentTools, PathRule } from "../../../protocol/job.ts";
import type { HostLink } from "../../host-link.ts";

const BUILT_IN = "builtin:";
/** Other subagent packages are not loaded: a child delegates through its host, so they would only slow its start. */
const DELEGATORS = ["pi-subagent-pool", "pi-extensible-workflows"];
const NEVER_IN_CHILD = /^(session_(shutdown|tree|before_(switch|fork|tree))|project_trust|user_bash|input)$/;
const OWN_ENTRY = fileURLToPath(new URL("../lib/extension.ts", import.meta.url));

/** The paths to load. The choice comes before loading, so a deselected extension runs no code at all. */
export function selectExtensions(candidates: ResolvedResource[], rules: PathRule[][], builtIns: string[]): string[] {
  const selected = compileAll(rules.map((list) => list.map(absoluteRule)));
  return candidates
    .filter(({ metadata }) => !DELEGATORS.includes(basename(metadata.packageRoot ?? "")))
    .map(({ path }) => resolved(path))
    .filter(
      (path) => path !== OWN_ENTRY && (!path.startsWith(BUILT_IN) || builtIns.includes(path.slice(BUILT_IN.length))),
    )
    .filter(selected);
}

/** Adds each extension that replaces one of the child's tools. Without it, the child would have Pi's unrestricted one. */
export function withReplacers(
  paths: string[],
  { replaced = [] }: ParentTools,
  mayUse: Selector,
  link: HostLink,
): string[] {
  const all = new Set(paths);
  for (const { name, path } of replaced) {
    if (!mayUse(name) || !isAbsolute(path) || all.has(resolved(path))) continue;
    all.add(resolved(path));
    link.warn(`Extension ${path} is loaded despite the selectors, since it replaces the tool "${name}".`);
  }
  return [...all];
}

/** The tools whose replacement could not be loaded. */
export function toolsWithheld(
  { replaced = [] }: ParentTools,
  loaded: Extension[],
  mayUse: Selector,
  link: HostLink,
): string[] {
  const missing = replaced.filter(
    ({ name, path }) => mayUse(name) && !loaded.some((extension) => extension.path === resolved(path)),
  );
  for (const { name, path } of missing)
    link.warn(`The tool "${name}" is withheld: the parent's comes from ${path}, which a subagent cannot load.`);
  return missing.map(({ name }) => name);
}

/** Whether any of the extension's code can run between a child's start and its shutdown. */
export function isUsedInChild({ tools, handlers }: Extension): boolean {
  return tools.size > 0 || [...handlers.keys()].some((event) => !NEVER_IN_CHILD.test(event));
}

/** Candidates are real paths, so the part of a pattern before its first wildcard must become one too. */
function absoluteRule({ pattern, base }: PathRule): string {
  const sign = pattern.startsWith("!") ? "!" : "";
  const glob = pattern.slice(sign.length).replaceAll("\\", "/");
  if (glob === "*" || glob === "**" || glob.startsWith("**/") || glob.startsWith(BUILT_IN)) return pattern;
  const segments = (glob.startsWith("file://") ? decodeURIComponent(glob.slice("file://".length)) : glob).split("/");
  const firstWild = segments.findIndex((segment) => !isLiteral(segment));
  const wild = firstWild < 0 ? [] : segments.splice(firstWild);
  const fixed =
    segments[0] === "~"
      ? join(homedir(), ...segments.slice(1))
      : resolve(base, segments.join("/") || (segments.length ? "/" : "."));
  const prefix = escapeGlob(resolved(fixed).replaceAll("\\", "/"), { windowsPathsNoEscape: true });
  return sign + [prefix, ...wild].join("/");
}

/** A name that is not a file, such as `builtin:mcp`, is kept as it is. */
function resolved(path: string): string {
  return existsSync(path) ? realpathSync.native(path) : path;
}
