import * as v from "valibot";
import { ProcessId } from "../../protocol/messages.ts";

/** The manager that is responsible for a run until the run is settled and cleaned up. */
export const Owner = v.object({
  ...ProcessId.entries,
  token: v.string(),
  host: v.string(),
  /** The operating system's ID for the computer. Unlike the host name, it does not change with the network. */
  machine: v.optional(v.string()),
  /** Linux's boot ID and pid namespace. A pid identifies a process only within one of each. */
  boot: v.optional(v.string()),
  namespace: v.optional(v.string()),
  /** The path of the socket that the manager listens on. */
  socket: v.optional(v.string()),
  /** True once the user has confirmed that this owner has exited. */
  isReleased: v.optional(v.boolean()),
});
export type Owner = v.InferOutput<typeof Owner>;
