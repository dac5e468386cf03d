import type { RunStatus } from "../../domain/record.ts";
import { answerOf, type RunAnswer } from "../../domain/views.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { onAbort } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import type { SubagentContext } from "./library/api-types.ts";
import { callHost } from "./library/host-callbacks.ts";

const LEFT = "The user sent it to the background. You get a message when it ends, so do not poll.";

/** Waits until the run ends, or the user sends it to the background. Until then, the signal cancels the run. */
export async function waitInForeground(
  manager: Manager,
  launched: RunStatus,
  { signal, onUpdate, toolCallId }: SubagentContext,
): Promise<RunAnswer> {
  const { id } = launched;
  const left = Promise.withResolvers<RunAnswer>();
  const leave = (status: RunStatus): void => {
    if (status.id === id) left.resolve({ id, state: "running", note: LEFT });
  };
  const update = (status: RunStatus): void => {
    if (status.id === id) callHost(() => onUpdate?.(status));
  };
  update(launched);
  manager.on("progress", update).on("backgrounded", leave);
  // The wait below gives the run's outcome or error, whatever becomes of the stop.
  const unsubscribe = onAbort(signal, () => manager.stop(id, { isCancelled: true }).catch(ignore));
  if (toolCallId !== undefined) manager.awaitedByModel.add(id);
  try {
    return await Promise.race([left.promise, manager.wait(id).then(answerOf)]);
  } finally {
    unsubscribe();
    manager.awaitedByModel.delete(id);
    manager.off("progress", update).off("backgrounded", leave);
  }
}
