import * as v from "valibot";
import { Owner } from "../owner.ts";
import { Place } from "./applied.ts";

/** A file on one side of a replacement. */
const FileSide = v.object({
  /** Its mode and object in git's tree. */
  mode: v.string(),
  object: v.string(),
  /** Identifies its exact bytes and permissions on disk. It is empty if there is no file. */
  digest: v.string(),
  /** Its `fileVersion`, by which a batch tells an applied change from one of the user's. */
  version: v.string(),
});

const ReplacedFile = v.object({ path: v.string(), before: FileSide, after: FileSide });
export type ReplacedFile = v.InferOutput<typeof ReplacedFile>;

const Replaced = v.object({
  /** In the order in which they are written. */
  files: v.array(ReplacedFile),
  /** The folders above those files that exist before, or that an undo brings back, each with its mode. */
  folders: v.array(v.tuple([v.string(), v.number()])),
  /** The folders that stay even if they become empty. */
  keptFolders: v.array(v.string()),
});
export type Replaced = v.InferOutput<typeof Replaced>;

const FilesChange = v.object({
  kind: v.literal("files"),
  /** The branch that was checked out. */
  branch: v.optional(v.string()),
  /** HEAD, and the trees of all the files before and after. */
  head: v.string(),
  from: v.string(),
  to: v.string(),
  ...Replaced.entries,
});
export type FilesChange = v.InferOutput<typeof FilesChange>;

/** A run's ID, and a place that its changes have gone to. */
const RunAndPlace = v.tuple([v.string(), Place]);
export type RunAndPlace = v.InferOutput<typeof RunAndPlace>;

/** One apply or undo in a checkout's log. */
export const LogEntry = v.object({
  /** IDs sort in the order of their entries. */
  id: v.string(),
  root: v.string(),
  rootId: v.optional(v.string()),
  commonDir: v.string(),
  owner: Owner,
  /** What the runs' records gain and lose, once the change has been made. */
  added: v.array(RunAndPlace),
  removed: v.array(RunAndPlace),
  change: v.variant("kind", [
    /** Nothing of the user's has been touched yet. */
    v.object({ kind: v.literal("preparing") }),
    FilesChange,
    v.object({ kind: v.literal("branch"), ref: v.string(), tip: v.string() }),
    /** It was reversed, except in files that the user had edited. The message tells them so, and where the copies are. */
    v.object({ kind: v.literal("mixed"), message: v.string() }),
  ]),
});
export type LogEntry = v.InferOutput<typeof LogEntry>;

/** An apply gives runs new places, and an undo only takes places away. */
export function isApply({ added }: Pick<LogEntry, "added">): boolean {
  return added.length > 0;
}
