import { createRequire } from "node:module";
import { join } from "node:path";
import type {
  Extension,
  ExtensionContext,
  ExtensionRunner,
  ModelRegistry,
  ModelRuntime,
} from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../shared/pi/sdk.ts";

interface RunnerInternals {
  extensions: Extension[];
  assertActive(): void;
}

/** Finds the runner that made this context. Undefined if it is from another Pi, or Pi's internals have changed. */
export function runnerOf(context: ExtensionContext, sdk: Sdk): ExtensionRunner | undefined {
  try {
    // A program that embeds Pi has loaded its public entry, whose classes are not the bundle's.
    const entry = (): Sdk => createRequire(import.meta.url)(join(sdk.getPackageDir(), "dist/index.js"));
    const runner = catchRunner(context, sdk) ?? catchRunner(context, entry());
    if (!runner) return undefined;
    // If Pi's private list disagrees with its public answer, the list no longer means what we take it for.
    const hasListedHandlers = withHandlers(runner).length > 0;
    return hasListedHandlers === runner.hasHandlers("tool_call") ? runner : undefined;
  } catch {
    return undefined;
  }
}

/** The extensions that check tool calls. Built-in ones are omitted: they only wait for the parent's servers. */
export function permissionExtensions(runner: ExtensionRunner): Extension[] {
  return withHandlers(runner).filter(({ path }) => !path.startsWith("builtin:"));
}

function withHandlers(runner: ExtensionRunner): Extension[] {
  return (runner as unknown as RunnerInternals).extensions.filter(({ handlers }) => handlers.get("tool_call")?.length);
}

/** Every use of a context calls its runner's `assertActive`, so briefly patching that method reveals the runner. */
function catchRunner(context: ExtensionContext, sdk: Sdk): ExtensionRunner | undefined {
  const prototype = sdk.ExtensionRunner.prototype as unknown as RunnerInternals;
  const { assertActive } = prototype;
  let caught: ExtensionRunner | undefined;
  prototype.assertActive = function (this: ExtensionRunner) {
    caught = this;
  };
  try {
    context.isIdle();
  } finally {
    prototype.assertActive = assertActive;
  }
  return caught;
}

export function runtimeOf(registry: ModelRegistry): ModelRuntime {
  return (registry as unknown as { runtime: ModelRuntime }).runtime;
}

/**
 * The same registry, for runs that may outlive its session. At `/new`, Pi 1.11 aborts the runtime's `lifetime`, and it
 * then refuses every request. Pi does so to finish saving credentials before it exits, so wait for those writes too.
 */
export function outlivingSession(registry: ModelRegistry): ModelRegistry {
  const runtime = runtimeOf(registry);
  if (!runtime || !("lifetime" in runtime)) return registry;
  const lifetime = new AbortController();
  const value = new Proxy(runtime, {
    get: (target, key) => (key === "lifetime" ? lifetime : Reflect.get(target, key)),
  });
  return Object.create(registry, { runtime: { value } });
}
