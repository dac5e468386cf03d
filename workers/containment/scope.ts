import { AsyncLocalStorage } from "node:async_hooks";
import type { ChildProcess } from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { isMainThread } from "node:worker_threads";
import { RUN_MARKER } from "../../lib/shared/process-id.ts";
import type { Job } from "../../protocol/job.ts";
import type { HostLink } from "../host-link.ts";

/** The resources and environment of one attempt. Async context tells attempts apart when they share a worker. */
export interface AttemptScope {
  readonly job: Job;
  readonly link: HostLink;
  readonly children: Set<ChildProcess>;
  /** Timers and handles that the attempt created. */
  readonly resources: Set<object>;
  /** What `process.env` is for this attempt. */
  readonly env: NodeJS.ProcessEnv;
  ranCommands: boolean;
  loggedBytes: number;
}

const storage = new AsyncLocalStorage<AttemptScope>();
const open = new Set<AttemptScope>();
const homeDirectory = process.cwd();
const realEnvironment = process.env;

const ownEnvironment = (): NodeJS.ProcessEnv => currentScope()?.env ?? realEnvironment;
/** Replaces `process.env` in a shared worker, so that no attempt sees or passes on another attempt's variables. */
const scopedEnvironment = new Proxy<NodeJS.ProcessEnv>(
  {},
  {
    get: (_, name) => Reflect.get(ownEnvironment(), name),
    set: (_, name, value) => Reflect.set(ownEnvironment(), name, String(value)),
    has: (_, name) => Reflect.has(ownEnvironment(), name),
    ownKeys: () => Reflect.ownKeys(ownEnvironment()),
    deleteProperty: (_, name) => Reflect.deleteProperty(ownEnvironment(), name),
    defineProperty: (_, name, property) => Reflect.defineProperty(ownEnvironment(), name, property),
    getOwnPropertyDescriptor: (_, name) => Reflect.getOwnPropertyDescriptor(ownEnvironment(), name),
  },
);

/** Runs the work, and everything that it starts, as this job's attempt. */
export async function inScope<T>(job: Job, link: HostLink, work: (scope: AttemptScope) => Promise<T>): Promise<T> {
  const env = { ...job.env, [RUN_MARKER]: job.runId };
  const scope: AttemptScope = {
    job,
    link,
    env,
    children: new Set(),
    resources: new Set(),
    ranCommands: false,
    loggedBytes: 0,
  };
  if (open.size === 0) {
    replaceEnvironment(env);
    useEnvironment(job.isShared ? scopedEnvironment : realEnvironment);
    // Only a process can change directory. A shared one avoids worktrees, which are removed when their run ends.
    if (isMainThread) process.chdir(job.isShared ? job.session.projectDir : job.cwd);
  }
  open.add(scope);
  try {
    return await storage.run(scope, work, scope);
  } finally {
    open.delete(scope);
    if (open.size === 0 && isMainThread) process.chdir(homeDirectory);
  }
}

/** The attempt whose code is running. A callback that lost its context belongs to the only attempt, if there is one. */
export function currentScope(): AttemptScope | undefined {
  const scope = storage.getStore();
  if (scope && open.has(scope)) return scope;
  return open.size === 1 ? open.values().next().value : undefined;
}

function replaceEnvironment(env: Job["env"]): void {
  for (const name of Object.keys(realEnvironment)) if (env[name] === undefined) delete realEnvironment[name];
  for (const [name, value] of Object.entries(env)) if (value !== undefined) realEnvironment[name] = value;
}

function useEnvironment(env: NodeJS.ProcessEnv): void {
  if (process.env === env) return;
  process.env = env;
  syncBuiltinESMExports();
}
