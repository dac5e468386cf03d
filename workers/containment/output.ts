import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { mask } from "../../lib/shared/text/secrets.ts";
import { currentScope } from "./scope.ts";

const LOG_LIMIT_BYTES = 1024 * 1024;

type Chunk = string | Uint8Array;

/** Sends whatever a child prints to its run's log. A thread shares its descriptors with Pi's screen or RPC stream. */
export function captureOutput(): void {
  for (const stream of [process.stdout, process.stderr]) {
    stream.write = (chunk: Chunk, ...rest: unknown[]): boolean => {
      writeLog(chunk);
      callBack(rest);
      return true;
    };
  }
  // Loggers such as pino skip the streams and write to the descriptors.
  for (const name of ["write", "writeSync", "writeFileSync"] as const) {
    const original = fs[name] as (...args: unknown[]) => unknown;
    const redirected = (target: unknown, chunk: Chunk, ...rest: unknown[]): unknown => {
      if (target !== 1 && target !== 2) return original(target, chunk, ...rest);
      writeLog(chunk);
      callBack(rest, Buffer.byteLength(chunk), chunk);
      return Buffer.byteLength(chunk);
    };
    // The descriptors carry what `util.promisify` needs to know.
    Object.assign(fs, { [name]: Object.defineProperties(redirected, Object.getOwnPropertyDescriptors(original)) });
  }
  syncBuiltinESMExports();
}

export function writeLog(chunk: Chunk, scope = currentScope()): void {
  if (!scope || scope.loggedBytes >= LOG_LIMIT_BYTES || chunk.length === 0) return;
  const masked = mask(Buffer.from(chunk).toString("latin1"));
  const bytes = Buffer.from(masked, "latin1").subarray(0, LOG_LIMIT_BYTES - scope.loggedBytes);
  scope.loggedBytes += bytes.length;
  const notice = scope.loggedBytes < LOG_LIMIT_BYTES ? "" : "\n[The log is full; later output is dropped.]\n";
  try {
    fs.appendFileSync(scope.job.logPath, Buffer.concat([bytes, Buffer.from(notice)]), { mode: 0o600 });
  } catch {
    // If the disk is full, drop the log output instead of failing the run.
  }
}

function callBack(args: unknown[], ...results: unknown[]): void {
  const callback = args.at(-1);
  if (typeof callback === "function") process.nextTick(callback, null, ...results);
}
