import { SubagentError } from "../shared/errors.ts";
import { isDeeperThan } from "../shared/input/depth.ts";

const SIZE_LIMIT = 256 * 1024;
const DEPTH_LIMIT = 64;
/** Compiling a larger schema could block Pi's thread, so the worker compiles it, and an error there fails the run. */
const LARGEST_COMPILED_HERE = 16 * 1024;

/** The last schema that passed, as JSON. A batch gives every task the same schema, so it is checked only once. */
let lastAccepted: string | undefined;

export async function checkOutputSchema(schema: Record<string, unknown>): Promise<void> {
  const refuse = (limit: string): SubagentError =>
    new SubagentError("INVALID_SCHEMA", `outputSchema is past the limit of ${limit}. Simplify it.`);
  if (isDeeperThan(DEPTH_LIMIT, schema)) throw refuse(`${DEPTH_LIMIT} levels`);
  const json = JSON.stringify(schema);
  if (json === lastAccepted) return;
  if (Buffer.byteLength(json) > SIZE_LIMIT) throw refuse("256 KiB");

  if (json.length <= LARGEST_COMPILED_HERE) (await import("../shared/input/output-schema.ts")).compileSchema(schema);
  lastAccepted = json;
}
