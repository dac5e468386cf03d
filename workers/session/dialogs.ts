import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { Answer, Question } from "../../protocol/messages.ts";
import type { HostLink } from "../host-link.ts";

type Content<T = Question> = T extends unknown ? Omit<T, "callId"> : never;

/** Passes an extension's questions to the user, and its warnings to the run. Everything else stays silent. */
export function relayDialogs(silent: ExtensionUIContext, link: HostLink): ExtensionUIContext {
  const ask = (content: Content, options?: ExtensionUIDialogOptions): Promise<Answer> =>
    link.call(options?.signal, (callId) => link.host.ask({ ...content, callId, timeout: options?.timeout }));
  const asText = (answer: Answer): string | undefined => (typeof answer === "string" ? answer : undefined);
  return {
    ...silent,
    confirm: async (title, message, options) =>
      (await ask({ kind: "confirm", title, message: message ?? "" }, options)) === true,
    select: async (title, choices, options) => asText(await ask({ kind: "select", title, options: choices }, options)),
    input: async (title, placeholder, options) => asText(await ask({ kind: "input", title, placeholder }, options)),
    notify: (message, type) => {
      if (type === "warning" || type === "error") link.warn(message);
    },
  };
}
