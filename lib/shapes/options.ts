// Parts of the settings that the layers below `launch` act on.

import * as v from "valibot";
import { nonBlank, Patterns, wholeNumber } from "../input/schemas.ts";

export const WorkerKind = v.picklist(["thread", "process"]);
export type WorkerKind = v.InferOutput<typeof WorkerKind>;

export const Budget = v.strictObject({
  maxTurns: v.optional(wholeNumber(1)),
  maxTokens: v.optional(wholeNumber(1)),
  maxCostUsd: v.optional(v.pipe(v.number(), v.gtValue(0, "must be more than 0"))),
});
export type Budget = v.InferOutput<typeof Budget>;

export const Retention = v.object({
  olderThanDays: v.optional(wholeNumber(1)),
  maxTerminalRuns: v.optional(wholeNumber(1)),
});
export type Retention = v.InferOutput<typeof Retention>;

export const WorktreeSetup = v.strictObject({
  copy: v.optional(Patterns),
  command: v.optional(v.pipe(v.string(), nonBlank)),
});
export type WorktreeSetup = v.InferOutput<typeof WorktreeSetup>;
