import * as v from "valibot";
import { ContextScope } from "../../protocol/job.ts";
import { describeIssues, invalid } from "../shared/input/issues.ts";
import { isPlainObject, nonBlank, Patterns, wholeNumber } from "../shared/input/schemas.ts";
import { CommandOptions } from "./options.ts";

const PROMPT_LIMIT = 1024 * 1024;
const STEER_LIMIT = 256 * 1024;
const NAME_LIMIT = 1024;

const Name = v.pipe(v.string(), v.trim(), v.maxLength(NAME_LIMIT, `must be at most ${NAME_LIMIT} characters`));
const Id = v.pipe(v.string(), v.description("Run ID"));

function described<Schema extends v.GenericSchema>(schema: Schema, text: string) {
  return v.optional(v.pipe(schema, v.description(text)));
}

function text(limit: number, description: string) {
  const tooLong = `must be at most ${limit / 1024} KiB; put the rest in a file and name it`;
  return v.pipe(v.string(), v.maxBytes(limit, tooLong), nonBlank, v.description(description));
}

export const RunRequest = v.strictObject({
  prompt: text(PROMPT_LIMIT, "The whole task. The subagent sees nothing of this conversation, not even its images."),
  mode: described(
    v.picklist(["background", "foreground"]),
    "background (default) returns an ID at once; foreground waits for the result",
  ),
  label: described(Name, "Short name shown to the user"),
  role: described(Name, "Name of a role, which sets instructions, model and tools"),
  model: described(Name, "provider/model[:thinking] or an alias. Default: yours"),
  tools: described(Patterns, 'Ordered globs; all start enabled and ! disables. ["!*","read"] allows only read'),
  skills: described(Patterns, "Globs over skill names, as for tools"),
  extensions: described(Patterns, "Globs over extension paths, as for tools"),
  contextFiles: described(v.array(ContextScope), "Which AGENTS.md files to load. Default: all"),
  worktree: described(Name, "Name for an isolated Git checkout. Edits come back as a branch and a patch"),
  outputSchema: described(v.record(v.string(), v.unknown()), "JSON Schema that the result must match"),
  retries: described(wholeNumber(0, 255), "Extra attempts after a failure"),
  timeoutMs: described(wholeNumber(1), "Time limit for each attempt"),
});
export type RunRequest = v.InferOutput<typeof RunRequest>;

/** A program may set more than the model's tool can. */
export const LibraryRunRequest = v.strictObject({
  ...RunRequest.entries,
  ...CommandOptions.entries,
  cwd: v.optional(v.string()),
});

export const InspectRequest = v.strictObject({ id: described(v.string(), "Run ID. Omit it to list all runs") });
export const SteerRequest = v.strictObject({
  id: Id,
  message: text(STEER_LIMIT, "Read by the subagent before its next turn"),
});
export const IdRequest = v.strictObject({ id: Id });
export const ContinueRequest = v.strictObject({
  id: Id,
  /** Without a message, a run that did not complete resumes its original task. */
  message: v.optional(RunRequest.entries.prompt),
  mode: RunRequest.entries.mode,
  /** Default: the model that the earlier run used. */
  model: RunRequest.entries.model,
});
const LaunchOptions = { verification: v.optional(CommandOptions), detach: v.optional(v.boolean()) };
/** Every way to ask for a new run. `detach` overrides the setting. */
export const Launch = v.variant("kind", [
  v.object({ kind: v.literal("run"), request: RunRequest, ...LaunchOptions }),
  v.object({ kind: v.literal("continue"), request: ContinueRequest, ...LaunchOptions }),
  v.object({ kind: v.literal("retry"), request: v.omit(ContinueRequest, ["message", "model"]), ...LaunchOptions }),
]);
export type Launch = v.InferOutput<typeof Launch>;
export type ContinueRequest = v.InferOutput<typeof ContinueRequest>;
export type InspectRequest = v.InferOutput<typeof InspectRequest>;
export type SteerRequest = v.InferOutput<typeof SteerRequest>;
export type IdRequest = v.InferOutput<typeof IdRequest>;

/** Checks a tool's arguments. Models fill optional fields with blanks and nulls, which count as omitted. */
export function parseArguments<Schema extends v.StrictObjectSchema<v.ObjectEntries, undefined>>(
  schema: Schema,
  input: unknown,
): v.InferOutput<Schema> {
  const isOmitted = ([key, value]: [string, unknown]): boolean =>
    schema.entries[key]?.type === "optional" && isBlank(value);
  const given = isPlainObject(input)
    ? Object.fromEntries(Object.entries(input).filter((entry) => !isOmitted(entry)))
    : input;
  const result = v.safeParse(schema, given ?? {}, { abortPipeEarly: true });
  if (!result.success) throw invalid(describeIssues(result.issues, schema));
  return result.output;
}

function isBlank(value: unknown): boolean {
  if (typeof value === "string") return value.trim() === "";
  return value === null || value === undefined || (isPlainObject(value) && Object.keys(value).length === 0);
}

/** How a transcript starts: empty, or with the entries of the run that it continues. */
export interface TranscriptStart {
  version: number;
  entries: string;
}

export const WaitRequest = v.strictObject({
  ids: v.pipe(v.array(v.string()), v.nonEmpty("must name a run")),
  /** Return as soon as any of the runs settles. */
  any: v.optional(v.boolean()),
  /** Return after this long, with the runs that have settled by then. */
  timeoutMs: v.optional(wholeNumber(1)),
});
export type WaitRequest = v.InferOutput<typeof WaitRequest>;
