import { AsyncLocalStorage } from "node:async_hooks";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import { dialogsOver, keyOf, notifyOver } from "../../lib/shared/dialogs.ts";
import type { PermissionDecision } from "../../protocol/messages.ts";
import type { HostLink } from "../host-link.ts";

/** While a tool call is judged: what the user has already told the parent's copies of these extensions. */
export const knownAnswers = new AsyncLocalStorage<PermissionDecision["answers"]>();

/** Passes an extension's questions to the user, and its warnings to the run. Everything else stays silent. */
export function relayDialogs(silent: ExtensionUIContext, link: HostLink): ExtensionUIContext {
  return {
    ...silent,
    ...dialogsOver(async (wording, options) => {
      const known = knownAnswers.getStore()?.[keyOf(wording)];
      if (known) return known.answer;
      return link.call(options?.signal, (callId) => link.host.ask({ ...wording, callId, timeout: options?.timeout }));
    }),
    notify: notifyOver((text) => link.warn(text)),
  };
}
