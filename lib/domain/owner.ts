import * as v from "valibot";
import { ProcessId } from "../../protocol/messages.ts";

/** The manager that answers for a run until the run is settled and cleaned up. */
export const Owner = v.object({
  ...ProcessId.entries,
  token: v.string(),
  host: v.string(),
  /** The system's own ID for the machine, which unlike its name does not change with the network. */
  machine: v.optional(v.string()),
  /** These two are Linux's. A pid means something only in one boot and one namespace. */
  boot: v.optional(v.string()),
  namespace: v.optional(v.string()),
  /** Where it answers. */
  socket: v.optional(v.string()),
  /** The user has vouched that it has ended. */
  isReleased: v.optional(v.boolean()),
});
export type Owner = v.InferOutput<typeof Owner>;
