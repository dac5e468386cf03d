import { createRequire } from "node:module";
import { join } from "node:path";
import type { Extension, ExtensionContext, ExtensionRunner } from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../shared/pi.ts";

interface RunnerInternals {
  extensions: Extension[];
  assertActive(): void;
}

/** The runner that made this context. Undefined if it is not from the Pi that we run on, or if its insides have changed. */
export function runnerOf(context: ExtensionContext, sdk: Sdk): ExtensionRunner | undefined {
  try {
    // A program that embeds Pi has loaded its public entry, whose classes are not the bundle's.
    const entry = (): Sdk => createRequire(import.meta.url)(join(sdk.getPackageDir(), "dist/index.js"));
    const runner = catchRunner(context, sdk) ?? catchRunner(context, entry());
    return runner && withHandlers(runner).length > 0 === runner.hasHandlers("tool_call") ? runner : undefined;
  } catch {
    return undefined;
  }
}

/** Those with a say on tool calls. Pi's own only wait for the parent's servers. */
export function permissionExtensions(runner: ExtensionRunner): Extension[] {
  return withHandlers(runner).filter(({ path }) => !path.startsWith("builtin:"));
}

function withHandlers(runner: ExtensionRunner): Extension[] {
  return (runner as unknown as RunnerInternals).extensions.filter(({ handlers }) => handlers.get("tool_call")?.length);
}

/** A context asks its runner whether it is stale at every use. Pi is as it was before this returns. */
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
