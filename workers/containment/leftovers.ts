// Finds the timers and handles that an attempt leaves open. A worker that has any is not used again.

import { createHook, type HookCallbacks } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { type AttemptScope, currentScope } from "./scope.ts";

/** Resources that can call back later. `getActiveResourcesInfo` will not do, since it omits the unreferenced ones. */
const LASTING = /^(Timeout|WORKER|STATWATCHER|(TCP|TCPSERVER|PIPE|PIPESERVER|UDP|FSEVENT|PROCESS)WRAP)$/;
const PRUNE_EVERY = 1024;
const TURNS_TO_CLOSE = 3;

interface Resource {
  _destroyed?: boolean;
  ref?(): void;
  hasRef?(): boolean | undefined;
  unref?(): void;
}

export function watchLeftovers(): void {
  let seen = 0;
  const callbacks: HookCallbacks & { trackPromises: boolean } = {
    trackPromises: false,
    init(_id, type, _trigger, resource) {
      const scope = type !== "PROMISE" && LASTING.test(type) ? currentScope() : undefined;
      if (!scope) return;
      if (++seen % PRUNE_EVERY === 0) prune(scope);
      scope.resources.add(resource);
    },
  };
  createHook(callbacks).enable();
}

/** Whether the attempt left no timer or handle that could fire during the next one. */
export async function isClean(scope: AttemptScope): Promise<boolean> {
  for (let turn = 0; turn < TURNS_TO_CLOSE && prune(scope) > 0; turn++) await nextTurn();
  return prune(scope) === 0;
}

function prune({ resources }: AttemptScope): number {
  for (const resource of resources) if (!isLive(resource)) resources.delete(resource);
  return resources.size;
}

function isLive(resource: Resource): boolean {
  if (resource._destroyed !== undefined) return !resource._destroyed;
  if (resource.hasRef?.()) return true;
  // `hasRef` becomes true after `ref` only if the handle is still open.
  resource.ref?.();
  const live = resource.hasRef?.() === true;
  resource.unref?.();
  return live;
}
