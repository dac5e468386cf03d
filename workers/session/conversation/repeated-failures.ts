// Stops a model that makes the same failing call over and over.

import { createHash } from "node:crypto";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { endings } from "../../../lib/shared/endings.ts";
import { normalizeFailure } from "../../../lib/shared/text/output.ts";
import type { HostLink } from "../../host-link.ts";
import { textOf } from "./answers.ts";

const WARN_AT = 3;
const FAIL_AT = 20;

/**
 * Counts the failures that have the same tool, arguments and error. A successful call that the run has not made before
 * is progress, and clears the counts: a test that fails after each new edit is no loop.
 */
export function limitRepeatedFailures(pi: ExtensionAPI, link: HostLink): void {
  const calls = new Map<string, string>();
  const succeeded = new Set<string>();
  const failures = new Map<string, number>();

  pi.on("message_end", async ({ message }, context) => {
    for (const part of message.role === "assistant" ? message.content : [])
      if (part.type === "toolCall") calls.set(part.id, digest([part.name, part.arguments]));
    if (message.role !== "toolResult") return undefined;
    const call = calls.get(message.toolCallId) ?? "";
    calls.delete(message.toolCallId);
    if (!message.isError) {
      if (!succeeded.has(call)) failures.clear();
      succeeded.add(call);
      return undefined;
    }

    const error = textOf(message);
    const key = digest([call, normalizeFailure(error)]);
    const count = (failures.get(key) ?? 0) + 1;
    failures.set(key, count);
    if (count < WARN_AT) return undefined;
    if (count === FAIL_AT) {
      await link.fail(endings.keptFailing(message.toolName, count, error));
      context.abort();
    }
    const text = `\n\nThis same call has now failed ${count} times in the same way, and repeating it will not help. Try something else, or say in your answer what stops you. At ${FAIL_AT} failures the run ends.`;
    return { message: { ...message, content: [...message.content, { type: "text", text }] } };
  });
}

function digest(value: unknown): string {
  return createHash("sha1").update(JSON.stringify(value)).digest("base64");
}
