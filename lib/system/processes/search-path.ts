import { delimiter } from "node:path";

/**
 * Returns variables to merge over `env` that put a folder first in a list such as PATH. Windows spells it "Path" and
 * ignores case, but a copy of the environment and a thread's environment do not, so other spellings are unset there.
 */
export function withFirst(folder: string, name: string, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const others = Object.keys(env).filter(
    (other) => process.platform === "win32" && other !== name && other.toUpperCase() === name,
  );
  const list = [name, ...others].map((spelling) => env[spelling]).find(Boolean) ?? "";
  return {
    ...Object.fromEntries(others.map((other) => [other, undefined])),
    [name]: [folder, ...(list ? list.split(delimiter) : []).filter((other) => other !== folder)].join(delimiter),
  };
}

/** The full path of a system program. Windows searches the working directory first, and PATH may lack System32. */
export function windowsProgram(file: string): string {
  return `${process.env.SystemRoot ?? "C:\\Windows"}\\System32\\${file}`;
}
