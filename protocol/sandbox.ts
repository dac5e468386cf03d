import * as v from "valibot";

/** What a command may do at a path and below it. The rule with the longest path wins, and of two the stricter. */
export const AccessRule = v.object({
  path: v.string(),
  access: v.picklist(["write", "read", "none"]),
  /** For a hidden file that commands cannot do without, the file that they see in its place. */
  substitute: v.optional(v.string()),
});
export type AccessRule = v.InferOutput<typeof AccessRule>;

/** All that is needed to start a command in a sandbox, as plain data. */
export const Confinement = v.object({
  /** The sandbox's program, after any command that enters the run's namespaces. */
  launcher: v.array(v.string()),
  /** Their paths have no links. Whatever no rule covers can be read and not written. */
  rules: v.array(AccessRule),
  /** Whether the launcher enters the run's process namespace. Otherwise each command on Linux gets its own. */
  sharesProcesses: v.optional(v.boolean()),
  /** The folder that commands see as /tmp. Of the user's /tmp, they then see only what a rule lets them read. */
  tmp: v.optional(v.string()),
  /** The user's package caches that have the run's own layer on top, and so can be written. */
  overlays: v.array(v.string()),
  /** `run` is a loopback that all of the run's commands share. */
  network: v.picklist(["host", "run", "none"]),
  /** Variables to set, or with null to remove. */
  env: v.record(v.string(), v.nullable(v.string())),
});
export type Confinement = v.InferOutput<typeof Confinement>;
