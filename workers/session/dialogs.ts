import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import { dialogsOver, keyOf, notifyOver } from "../../lib/shared/pi/dialogs.ts";
import type { HostLink } from "../host-link.ts";
import type { Decisions } from "./guards/permissions.ts";

/** Passes an extension's questions to the user, and its warnings to the run. Everything else stays silent. */
export function relayDialogs(silent: ExtensionUIContext, link: HostLink, decisions: Decisions): ExtensionUIContext {
  return {
    ...silent,
    ...dialogsOver(async (wording, options) => {
      // The user may have answered the parent's copy of the same extension a moment ago.
      const known = [...decisions.values()].map(({ answers }) => answers?.[keyOf(wording)]).findLast(Boolean);
      if (known) return known.answer;
      return link.call(options?.signal, (callId) => link.host.ask({ ...wording, callId, timeout: options?.timeout }));
    }),
    notify: notifyOver((text) => link.warn(text)),
  };
}
