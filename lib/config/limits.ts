// Merges one layer of settings over another without dropping a limit that the lower layer set.

import type { Budget, Verification, WorktreeSetup } from "../domain/options.ts";
import { GRANTS, mergeSandboxes } from "./sandbox.ts";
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

/** The layer's values override the settings. `budget` is merged key by key, so caps that the layer omits remain. */
export function overlay(settings: Settings, { scope, ...layer }: Partial<Settings & Verification> = {}): Settings {
  const scopes = [...(settings.scopes ?? []), ...(layer.scopes ?? []), ...(scope ? [scope] : [])];
  return {
    ...settings,
    ...layer,
    ...(scopes.length > 0 && { scopes }),
    budget: layer.budget ? { ...settings.budget, ...layer.budget } : settings.budget,
    sandbox: layer.sandbox ? mergeSandboxes(settings.sandbox, layer.sandbox) : settings.sandbox,
    worktreeSetup: overlaySetup(settings.worktreeSetup, layer.worktreeSetup),
  };
}

/** Resets each value that allows more than the user's own settings do, and names those values in a warning. */
export function clampToUserLimits(settings: Settings, users: Settings): Settings {
  const limited: Settings = { ...settings, budget: settings.budget && { ...settings.budget } };
  const loosened: string[] = [];
  const restore = <T, Key extends keyof T & string>(target: T, source: T, key: Key, prefix = ""): void => {
    target[key] = source[key];
    loosened.push(prefix + key);
  };
  const exceeds = (value: number | undefined, limit = Infinity): boolean => value !== undefined && value > limit;
  for (const key of UPPER_LIMITS) if (exceeds(limited[key], users[key])) restore(limited, users, key);
  for (const key of CAPS)
    if (exceeds(limited.budget?.[key], users.budget?.[key]))
      restore(limited.budget ?? {}, users.budget ?? {}, key, "budget.");
  if (limited.worker !== users.worker && users.worker === "process") restore(limited, users, "worker");
  if (limited.detach && !users.detach) restore(limited, users, "detach");
  if (limited.retention?.cwd) restore(limited, users, "retention");
  const { copyIgnored, copy = [] } = limited.worktreeSetup ?? {};
  const isOwn = (glob: string): boolean => glob.startsWith("!") || !!users.worktreeSetup?.copy?.includes(glob);
  if (users.worktreeSetup?.copyIgnored === false && (copyIgnored || !copy.every(isOwn))) {
    limited.worktreeSetup = { ...limited.worktreeSetup, copyIgnored: false, copy: copy.filter(isOwn) };
    loosened.push("worktreeSetup.copyIgnored");
  }
  const usersSandbox = mergeSandboxes(users.sandbox);
  for (const grant of GRANTS) {
    const sandbox = mergeSandboxes(limited.sandbox);
    if (sandbox[grant]?.every((item) => usersSandbox[grant]?.includes(item))) continue;
    limited.sandbox = { ...sandbox, [grant]: usersSandbox[grant] };
    loosened.push(`sandbox.${grant}`);
  }
  if (loosened.length === 0) return limited;
  const warning = `You have not approved this project, so it may not loosen ${loosened.join(", ")}. Approve it with /trust or --approve.`;
  return { ...limited, warnings: [...limited.warnings, warning] };
}

/** The lower layer's `!` globs always remain. Its `copyIgnored: false` remains unless the upper layer sets it. */
function overlaySetup(lower: WorktreeSetup | undefined, upper: WorktreeSetup | undefined): WorktreeSetup | undefined {
  if (!lower || !upper) return upper ?? lower;
  const exclusions = lower.copy?.filter((glob) => glob.startsWith("!")) ?? [];
  return {
    ...(lower.copyIgnored === false && { copyIgnored: false }),
    ...upper,
    ...(exclusions.length > 0 && { copy: [...(upper.copy ?? []), ...exclusions] }),
  };
}
