// The helper process for file tasks. Most use synchronous calls, which are several times faster, so each gets a thread.
import { availableParallelism } from "node:os";
import { Piscina } from "piscina";
import { packageFile } from "../../package-files.ts";
import { serveCalls } from "../../system/processes/helper-process.ts";

export interface FileCall {
  name: string;
  input: unknown;
}

const threads = new Piscina({
  filename: packageFile("dist/file-tasks.js"),
  minThreads: 1,
  maxThreads: availableParallelism(),
  idleTimeout: 10_000,
  recordTiming: false,
  // A listing of many thousand files is short-lived. With the default size, every garbage collection would copy it.
  resourceLimits: { maxYoungGenerationSizeMb: 96 },
});

export const connection: unknown = serveCalls<FileCall, unknown>(({ name, input }, signal) =>
  threads.run(input, { name, signal }),
);
