// Copying, walking and removing many files would freeze Pi, so a helper process (process.ts) does it.

import { HelperProcess } from "../../system/processes/helper-process.ts";
import type { FileCall } from "./process.ts";
import type * as tasks from "./tasks.ts";

type Tasks = typeof tasks;

/** The size of the thread pool is how many files `removeTree` can wait for at once. */
const helper = new HelperProcess<FileCall, unknown>("file-process", [], { UV_THREADPOOL_SIZE: "16" });

/** Runs one of the functions in `tasks.ts`, outside Pi's process. */
export function runFileTask<Name extends keyof Tasks>(
  name: Name,
  input: Parameters<Tasks[Name]>[0],
  signal?: AbortSignal,
): Promise<Awaited<ReturnType<Tasks[Name]>>> {
  return helper.run({ name, input }, signal) as Promise<Awaited<ReturnType<Tasks[Name]>>>;
}
