import { HelperProcess } from "../helper-process.ts";
import type { FileCall } from "./process.ts";
import type * as tasks from "./tasks.ts";

type Tasks = typeof tasks;

const helper = new HelperProcess<FileCall, unknown>("file-process");

/** Runs one of the functions in `tasks.ts`, outside Pi's process. */
export function runFileTask<Name extends keyof Tasks>(
  name: Name,
  input: Parameters<Tasks[Name]>[0],
  signal?: AbortSignal,
): Promise<ReturnType<Tasks[Name]>> {
  return helper.run({ name, input }, signal) as Promise<ReturnType<Tasks[Name]>>;
}
