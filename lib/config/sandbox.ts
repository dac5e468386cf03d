// Merges the layers of the `sandbox` setting. No layer can turn the sandbox off, or take back a path or the network.
import type { Sandbox, SandboxSetting } from "../domain/options.ts";
import type { Inherited } from "../domain/record.ts";

/** The options that loosen a sandbox. */
export const GRANTS = ["allowWrite", "allowRead", "allowEnv"] as const;
type Grant = (typeof GRANTS)[number];

/** Makes each of those options with `listOf`. */
export function grants(listOf: (grant: Grant) => string[]): Record<Grant, string[]> {
  return { allowWrite: listOf("allowWrite"), allowRead: listOf("allowRead"), allowEnv: listOf("allowEnv") };
}

export function mergeSandboxes(...layers: (SandboxSetting | undefined)[]): Sandbox {
  const given = layers.map((layer): Partial<Sandbox> => (typeof layer === "object" ? layer : { enabled: !!layer }));
  return {
    enabled: given.some(({ enabled = true }) => enabled),
    ...grants((grant) => [...new Set(given.flatMap((layer) => layer[grant] ?? []))]),
    denyRead: [...new Set(given.flatMap(({ denyRead = [] }) => denyRead))],
    network: given.every(({ network = true }) => network),
  };
}

/** Merges two sandboxes. If the outer one is on, the inner cannot loosen it. */
export function nestSandbox(outer: Sandbox | undefined, inner: SandboxSetting | undefined): Sandbox {
  return { ...mergeSandboxes(outer, inner), ...(outer?.enabled && grants((grant) => outer[grant] ?? [])) };
}

/** A sandbox that allows only what each of these allows. */
export function strictestSandbox(sandboxes: (Sandbox | undefined)[]): Sandbox {
  const merged = mergeSandboxes(...sandboxes);
  const isAllowed = (grant: Grant, item: string): boolean =>
    sandboxes.every((one) => !one?.enabled || one[grant]?.includes(item));
  return { ...merged, ...grants((grant) => merged[grant]?.filter((item) => isAllowed(grant, item)) ?? []) };
}

/** The parts of a plan that can turn a sandbox on. */
interface SandboxSources {
  settings: { sandbox?: SandboxSetting };
  from: { record: { sandbox?: Sandbox } } | undefined;
  inherited: Inherited | undefined;
}

/** The run's sandbox, if it is on: by its own settings, the run that it goes on from, or the run above it. */
export function sandboxOf({ settings, from, inherited }: SandboxSources): Sandbox | undefined {
  const sandbox = nestSandbox(inherited?.sandbox, mergeSandboxes(settings.sandbox, from?.record.sandbox));
  return sandbox.enabled ? sandbox : undefined;
}

/** Rejects with the remedy if the sandbox is on, and this machine has none that works. */
export async function checkSandbox(sandbox: SandboxSetting | undefined): Promise<void> {
  if (mergeSandboxes(sandbox).enabled) await (await import("../system/sandbox/probe.ts")).provenSandbox();
}
