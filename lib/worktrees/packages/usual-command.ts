import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { detect, resolveCommand } from "package-manager-detector";
import type { Project } from "./projects.ts";

interface UsualCommand {
  /** As a user would type it. */
  text: string;
  /** Flags with which it asks nothing, uses the cache first, and follows a manifest that is ahead of its lockfile. */
  unattended?: string;
  /** Flags with which it runs none of the project's or the packages' scripts, if it has any. */
  withoutScripts?: string;
}

const COMMANDS: Record<string, UsualCommand> = {
  npm: { text: "npm install", unattended: "--prefer-offline --no-audit --no-fund", withoutScripts: "--ignore-scripts" },
  pnpm: {
    text: "pnpm install",
    unattended: "--prefer-offline --no-frozen-lockfile --config.confirmModulesPurge=false",
    withoutScripts: "--ignore-scripts",
  },
  yarn: { text: "yarn install", unattended: "--prefer-offline --non-interactive", withoutScripts: "--ignore-scripts" },
  "yarn@berry": { text: "yarn install", unattended: "--no-immutable", withoutScripts: "--mode=skip-build" },
  bun: { text: "bun install", withoutScripts: "--ignore-scripts" },
  // An exact sync would remove the extras that the user has installed.
  uv: { text: "uv sync", unattended: "--inexact" },
  poetry: { text: "poetry install", unattended: "--no-interaction" },
  bundler: { text: "bundle install" },
  composer: { text: "composer install", unattended: "--no-interaction", withoutScripts: "--no-scripts --no-plugins" },
};

/** The command that installs a project in the checkout or worktree at `root`, if there is a usual one. */
export async function usualCommand(
  root: string,
  { kind, directory, files }: Project,
): Promise<UsualCommand | undefined> {
  if (kind !== "javascript") return COMMANDS[kind];
  const cwd = join(root, directory);
  const { agent = "npm", name = "npm" } = (await detect({ cwd, stopDir: cwd })) ?? {};
  // The library knows Yarn's version only from a `packageManager` field.
  const yarnLock = files.find((path) => path.endsWith("yarn.lock"));
  if (agent === "yarn" && yarnLock && !(await readFile(join(root, yarnLock), "utf8")).includes("yarn lockfile v1"))
    return COMMANDS["yarn@berry"];
  const known = COMMANDS[agent === "pnpm@6" ? name : agent];
  if (known) return known;
  const other = resolveCommand(agent, "install", []);
  return other ? { text: [other.command, ...other.args].join(" ") } : undefined;
}
