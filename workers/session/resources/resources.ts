import { statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type {
  Extension,
  ResolvedResource,
  ResourceLoader,
  SettingsManager,
  Skill,
} from "@earendil-works/pi-coding-agent";
import { SubagentError } from "../../../lib/shared/errors.ts";
import { compileAll, type Selector } from "../../../lib/shared/input/selector.ts";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import { builtInExtensions, withoutNeedlessShutdowns } from "../../../lib/shared/pi/start-up.ts";
import type { ContextScope, SessionPlan } from "../../../protocol/job.ts";
import { importAfreshInWorktrees } from "../../containment/imports.ts";
import type { HostLink } from "../../host-link.ts";
import type { OwnExtensions } from "../guards/permissions.ts";
import { restrictTools } from "../pi-internals.ts";
import { isUsedInChild, selectExtensions, withReplacers } from "./extensions.ts";

const OWN_RANKS: Record<string, number> = { "<inline:subagent-first>": -1, "<inline:subagent-last>": 1 };
const OWN_SKILL = /lib[\\/]skills[\\/]subagents\b/;

interface Inputs {
  sdk: Sdk;
  plan: SessionPlan;
  /** Where the run works. */
  runDir: string;
  settingsManager: SettingsManager;
  mayUse: Selector;
  mayDelegate: boolean;
  link: HostLink;
  /** Text to append to the system prompt. */
  instructions: (string | undefined)[];
  own: OwnExtensions;
}

/** Finds the extensions, skills, context files and prompts that the parent has, and loads the selected ones. */
export async function loadResources(inputs: Inputs): Promise<ResourceLoader> {
  const { sdk, plan, runDir, mayUse, link, instructions, own } = inputs;
  const { projectDir: cwd, agentDir, parentFlags: flags } = plan;
  const builtIns = builtInExtensions(sdk).filter(({ name }) => !(flags.noMcp && name === "mcp"));
  const builtinExtensions = builtIns.map(({ name }) => name);
  const { extensions, skillPaths, missing } = await findResources(inputs, builtinExtensions);
  const skills = loadSkills(sdk, plan, skillPaths);
  const keepsSkill = compileAll(plan.selectors.map(({ skills }) => skills));

  const bare = {
    agentDir,
    // Resources are already resolved. Empty settings stop the loader from searching every package again.
    settingsManager: sdk.SettingsManager.inMemory({}, { projectTrusted: plan.trusted }),
    noExtensions: true,
    noSkills: true,
    noPromptTemplates: true,
    noThemes: true,
  };
  const chosen = selectExtensions(
    extensions,
    plan.selectors.map(({ extensions }) => extensions),
    builtinExtensions,
  );
  const withExtensions = {
    extensionFactories: [
      ...builtIns,
      { name: "subagent-first", factory: own.first },
      { name: "subagent-last", factory: own.last },
    ],
    additionalExtensionPaths: withReplacers(chosen, plan.parentTools, mayUse, link),
  };
  // A loader has one directory, so a worktree run needs two: one for its extensions, one for the parent's prompts.
  const inWorktree =
    runDir === cwd
      ? undefined
      : new sdk.DefaultResourceLoader({ ...bare, ...withExtensions, cwd: runDir, noContextFiles: true });
  if (inWorktree) importAfreshInWorktrees(withExtensions.additionalExtensionPaths);
  await inWorktree?.reload();
  const loader = new sdk.DefaultResourceLoader({
    ...bare,
    ...(!inWorktree && withExtensions),
    extensionsOverride(found) {
      const loaded = inWorktree?.getExtensions() ?? found;
      const rank = ({ path }: Extension): number => OWN_RANKS[path] ?? 0;
      return { ...loaded, extensions: loaded.extensions.toSorted((a, b) => rank(a) - rank(b)) };
    },
    cwd,
    noContextFiles: flags.noContextFiles,
    skillsOverride: (added) => ({
      ...added,
      skills: [...skills, ...added.skills].filter(({ name }) => keepsSkill(name)),
    }),
    agentsFilesOverride: ({ agentsFiles }) => ({
      agentsFiles: agentsFiles.filter(({ path }) => plan.contextFiles.includes(scopeOf(path, plan))),
    }),
    systemPromptOverride: (discovered) => (plan.basePrompt ?? discovered) || undefined,
    appendSystemPromptOverride: (discovered) =>
      [...discovered, plan.appendPrompt, ...instructions].filter((text): text is string => !!text),
  });
  await loader.reload();

  const loaded = loader.getExtensions();
  checkOwnExtensions(loaded.extensions);
  for (const source of missing) link.warn(`Extension ${source} could not be found, and is not loaded.`);
  for (const { path, error } of loaded.errors) link.warn(`Extension ${path}: ${error}`);
  for (const [name, value] of flags.extensionFlags) loaded.runtime.flagValues.set(name, value);
  for (const extension of loaded.extensions) restrictTools(extension, mayUse);
  withoutNeedlessShutdowns(loaded, isUsedInChild);
  return loader;
}

/** `missing` are the sources on the parent's command line that could not be found. */
async function findResources(
  { sdk, plan, settingsManager, mayDelegate }: Inputs,
  builtinExtensions: string[],
): Promise<{ extensions: ResolvedResource[]; skillPaths: string[]; missing: string[] }> {
  const { projectDir: cwd, agentDir, parentFlags: flags } = plan;
  const packages = new sdk.DefaultPackageManager({ cwd, agentDir, settingsManager, builtinExtensions });
  // Skip missing packages. Only the parent installs them.
  const found = await packages.resolve(async () => "skip");
  const given = await offline(() => packages.resolveExtensionSources(flags.extensions, { temporary: true }));
  const extensions = [...given.extensions, ...(flags.noExtensions ? [] : found.extensions)];
  const skills = [...given.skills, ...(flags.noSkills ? [] : found.skills)].filter(
    ({ enabled, path }) => enabled && (mayDelegate || !OWN_SKILL.test(path)),
  );
  return {
    extensions: extensions.filter(({ enabled }) => enabled),
    skillPaths: [...skills.map(({ path }) => path), ...flags.skills],
    missing: (given.installFailures ?? []).map(({ source }) => source),
  };
}

/** The permission checks hold only if our handlers come both before and after the user's. */
function checkOwnExtensions(extensions: Extension[]): void {
  const isOwn = (extension: Extension | undefined): boolean => !!extension && extension.path in OWN_RANKS;
  if (isOwn(extensions[0]) && isOwn(extensions.at(-1))) return;
  const reason = "This version of Pi did not load the permission checks. Update pi-subagent-pool.";
  throw new SubagentError("CONFIG_ERROR", reason);
}

/** Makes Pi take a package from `-e npm:…` out of the cache where the parent put it, and not fetch it again. */
async function offline<T>(work: () => Promise<T>): Promise<T> {
  if (process.env.PI_OFFLINE) return work();
  process.env.PI_OFFLINE = "1";
  return work().finally(() => delete process.env.PI_OFFLINE);
}

function scopeOf(contextFile: string, { agentDir, projectDir }: SessionPlan): ContextScope {
  const directory = dirname(contextFile);
  if (directory === resolve(agentDir)) return "global";
  return directory === resolve(projectDir) ? "cwd" : "project";
}

let cached: { key: string; skills: Skill[] } | undefined;

/** Parsing dozens of skill files would be most of a warm launch, so the result stays until one of them changes. */
function loadSkills(sdk: Sdk, { projectDir: cwd, agentDir }: SessionPlan, skillPaths: string[]): Skill[] {
  const stats = skillPaths.map((path) => statSync(path, { throwIfNoEntry: false }));
  const key = JSON.stringify([cwd, skillPaths, stats.map((stat) => [stat?.ctimeMs, stat?.size])]);
  // A directory's own times say nothing about the files in it.
  if (cached?.key !== key || stats.some((stat) => stat?.isDirectory())) {
    cached = { key, skills: sdk.loadSkills({ cwd, agentDir, skillPaths, includeDefaults: false }).skills };
  }
  return cached.skills;
}
