// Carries what a session's extensions did to `process.env` over to the session that goes on from it in another worker.

import { RUN_MARKER } from "../../lib/shared/process-id.ts";
import type { Job } from "../../protocol/job.ts";
import { currentScope } from "./scope.ts";

/** How the calling attempt's environment differs from its job's. A deleted variable is undefined. */
export function environmentChanges(): Job["env"] | undefined {
  const given = currentScope()?.job.env;
  if (!given) return undefined;
  const now = { ...process.env };
  const names = Object.keys({ ...given, ...now }).filter((name) => name !== RUN_MARKER && now[name] !== given[name]);
  return Object.fromEntries(names.map((name) => [name, now[name]]));
}

/** Call it after the extensions have started, or they would reset a variable or add to a PATH twice. */
export function restoreEnvironment(changes: Job["env"] = {}): void {
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}
