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
  const limited = { ...settings };
  const loosened = [
    ...clampNumbers(limited, users),
    ...clampChoices(limited, users),
    ...clampIgnoredFiles(limited, users),
    ...clampSandbox(limited, users),
  ];
  if (loosened.length === 0) return limited;
  const warning = `You have not approved this project, so it may not loosen ${loosened.join(", ")}. Approve it with /trust or --approve.`;
  return { ...limited, warnings: [...limited.warnings, warning] };
}

// Each of the next four functions changes `limited`, and returns the names of the settings that it has reset.

function clampNumbers(limited: Settings, users: Settings): string[] {
  const exceeds = (value: number | undefined, limit = Infinity): boolean => value !== undefined && value > limit;
  const limits = UPPER_LIMITS.filter((key) => exceeds(limited[key], users[key]));
  for (const key of limits) restore(limited, users, key);
  const caps = CAPS.filter((key) => exceeds(limited.budget?.[key], users.budget?.[key]));
  for (const key of caps) limited.budget = { ...limited.budget, [key]: users.budget?.[key] };
  return [...limits, ...caps.map((key) => `budget.${key}`)];
}

function clampChoices(limited: Settings, users: Settings): string[] {
  const loosened: (keyof Settings)[] = [];
  if (users.worker === "process" && limited.worker !== "process") loosened.push("worker");
  if (limited.detach && !users.detach) loosened.push("detach");
  // Only a project's policy has a directory, and any policy deletes runs.
  if (limited.retention?.cwd) loosened.push("retention");
  for (const key of loosened) restore(limited, users, key);
  return loosened;
}

/** If the user keeps ignored files out of worktrees, only their own globs may bring some in. */
function clampIgnoredFiles(limited: Settings, { worktreeSetup: users }: Settings): string[] {
  if (users?.copyIgnored !== false) return [];
  const { copyIgnored, copy = [] } = limited.worktreeSetup ?? {};
  const allowed = copy.filter((glob) => glob.startsWith("!") || users.copy?.includes(glob));
  if (!copyIgnored && allowed.length === copy.length) return [];
  limited.worktreeSetup = { ...limited.worktreeSetup, copyIgnored: false, copy: allowed };
  return ["worktreeSetup.copyIgnored"];
}

function clampSandbox(limited: Settings, users: Settings): string[] {
  const allowed = mergeSandboxes(users.sandbox);
  const asked = mergeSandboxes(limited.sandbox);
  const loosened = GRANTS.filter((grant) => asked[grant]?.some((item) => !allowed[grant]?.includes(item)));
  for (const grant of loosened) limited.sandbox = { ...mergeSandboxes(limited.sandbox), [grant]: allowed[grant] };
  return loosened.map((grant) => `sandbox.${grant}`);
}

function restore<Key extends keyof Settings>(limited: Settings, users: Settings, key: Key): void {
  limited[key] = users[key];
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
