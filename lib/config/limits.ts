// How one layer of settings goes on top of another, so that no limit is lost on the way.

import type { Budget, WorktreeSetup } from "../domain/options.ts";
import type { Settings } from "./settings.ts";

const CAPS = ["maxTurns", "maxTokens", "maxCostUsd"] as const satisfies (keyof Budget)[];
const UPPER_LIMITS = [
  "concurrency",
  "maxDepth",
  "memoryLimitMb",
  "runsPerWorker",
  "verifyRounds",
  "verifyTimeoutMs",
] as const satisfies (keyof Settings)[];

/** The layer's values replace the others, except that a limit stays until a layer names that very key. */
export function overlay(settings: Settings, layer: Partial<Settings> = {}): Settings {
  return {
    ...settings,
    ...layer,
    budget: layer.budget ? { ...settings.budget, ...layer.budget } : settings.budget,
    worktreeSetup: overlaySetup(settings.worktreeSetup, layer.worktreeSetup),
  };
}

/** Takes back each value that allows more than the user's own settings do, and names those in a warning. */
export function holdToLimits(settings: Settings, users: Settings): Settings {
  const held: Settings = { ...settings, budget: settings.budget && { ...settings.budget } };
  const loosened: string[] = [];
  const restore = <T, Key extends keyof T & string>(target: T, source: T, key: Key, prefix = ""): void => {
    target[key] = source[key];
    loosened.push(prefix + key);
  };
  const exceeds = (value: number | undefined, limit = Infinity): boolean => value !== undefined && value > limit;
  for (const key of UPPER_LIMITS) if (exceeds(held[key], users[key])) restore(held, users, key);
  for (const key of CAPS)
    if (exceeds(held.budget?.[key], users.budget?.[key]))
      restore(held.budget ?? {}, users.budget ?? {}, key, "budget.");
  if (held.worker !== users.worker && users.worker === "process") restore(held, users, "worker");
  if (held.detach && !users.detach) restore(held, users, "detach");
  if (held.retention?.cwd) restore(held, users, "retention");
  const { copyIgnored, copy = [] } = held.worktreeSetup ?? {};
  const isOwn = (glob: string): boolean => glob.startsWith("!") || !!users.worktreeSetup?.copy?.includes(glob);
  if (users.worktreeSetup?.copyIgnored === false && (copyIgnored || !copy.every(isOwn))) {
    held.worktreeSetup = { ...held.worktreeSetup, copyIgnored: false, copy: copy.filter(isOwn) };
    loosened.push("worktreeSetup.copyIgnored");
  }
  if (loosened.length === 0) return held;
  const warning = `You have not approved this project, so it may not loosen ${loosened.join(", ")}. Approve it with /trust or --approve.`;
  return { ...held, warnings: [...held.warnings, warning] };
}

/** What the lower layer keeps out of a worktree stays out. */
function overlaySetup(lower: WorktreeSetup | undefined, upper: WorktreeSetup | undefined): WorktreeSetup | undefined {
  if (!lower || !upper) return upper ?? lower;
  const exclusions = lower.copy?.filter((glob) => glob.startsWith("!")) ?? [];
  return {
    ...(lower.copyIgnored === false && { copyIgnored: false }),
    ...upper,
    ...(exclusions.length > 0 && { copy: [...(upper.copy ?? []), ...exclusions] }),
  };
}
