import { delimiter } from "node:path";

/**
 * The variables that put a folder first in a list such as PATH, to be laid over `env`. Windows spells that one "Path"
 * and ignores case, but neither a copy of the environment nor a thread's does. So there, other spellings are unset.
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

/** By its full path, since Windows looks in the working directory first, and PATH may lack its own folders. */
export function windowsProgram(file: string): string {
  return `${process.env.SystemRoot ?? "C:\\Windows"}\\System32\\${file}`;
}
