import { messageOf, SubagentError } from "../../shared/errors.ts";

export class PidTaken extends Error {}

/** Converts a storage failure into an error that tells the user how to fix it. */
export function storeError(root: string, cause: unknown): SubagentError {
  if (cause instanceof SubagentError) return cause;
  return new SubagentError("INTERNAL_ERROR", `Cannot store runs in ${root}: ${explain(cause)}.`, { cause });
}

function explain(error: unknown): string {
  const { code = "", path } = error as NodeJS.ErrnoException;
  if (error instanceof PidTaken)
    return `${error.message}. Give each container its own agent directory, or let them share a pid namespace`;
  if (["EROFS", "EACCES", "EPERM"].includes(code))
    return `${path} is read-only. Make it writable, or point PI_CODING_AGENT_DIR at a folder that is`;
  return `${messageOf(error)}. Check that the disk has room and that the folder is writable`;
}
