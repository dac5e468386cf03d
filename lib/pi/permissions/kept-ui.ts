// An extension may ask through the `ui` that it kept from an earlier event, instead of the one that its handler is given.
// During a subagent's check, that is the subagent's question all the same.

import { AsyncLocalStorage } from "node:async_hooks";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Dialogs } from "../../shared/pi/dialogs.ts";

const check = new AsyncLocalStorage<{ dialogs?: Dialogs }>();

/** Wraps the `ui` object that all of a conversation's extensions share. */
export function redirectDuringChecks(ui: ExtensionUIContext): void {
  const own: Dialogs = { confirm: ui.confirm, select: ui.select, input: ui.input };
  const current = (): Dialogs => check.getStore()?.dialogs ?? own;
  ui.confirm = (...args) => current().confirm(...args);
  ui.select = (...args) => current().select(...args);
  ui.input = (...args) => current().input(...args);
}

export async function duringCheck<T>(dialogs: Dialogs, handler: () => T): Promise<Awaited<T>> {
  const store: { dialogs?: Dialogs } = { dialogs };
  try {
    return await check.run(store, handler);
  } finally {
    // Work that the handler leaves running is no part of the check.
    store.dialogs = undefined;
  }
}

/** For the code that shows a check's question, which must reach Pi's own dialogs. */
export function outsideCheck<T>(work: () => T): T {
  return check.run({}, work);
}
