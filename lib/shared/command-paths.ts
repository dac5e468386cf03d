import { homedir } from "node:os";
import { resolve } from "node:path";
import { type ParseEntry, parse } from "shell-quote";
import { expandHome } from "./paths.ts";

const MAX_WORDS = 256;

interface NamedPath {
  /** The word as written in the command, without quotes. */
  word: string;
  path: string;
  isPattern: boolean;
}

/** Each word of a shell command, taken as a path. It follows `cd`, but cannot know what the command computes as it runs. */
export function pathsNamedBy(command: string, cwd: string): NamedPath[] {
  const named: NamedPath[] = [];
  let directory = cwd;
  let previous = "";
  for (const entry of command.split("\n", MAX_WORDS).flatMap(wordsOf).slice(0, MAX_WORDS)) {
    const word = expandHome(textOf(entry).replace(/^[\w-]+=/, ""));
    const path = resolve(directory, word);
    if (word) named.push({ word, path, isPattern: typeof entry !== "string" });
    if (previous === "cd" || previous === "pushd") directory = path;
    // The end of a subshell undoes its `cd`.
    if (typeof entry !== "string" && "op" in entry && entry.op === ")") directory = cwd;
    previous = word;
  }
  return named;
}

/** An operator or a comment has no text. */
function textOf(entry: ParseEntry): string {
  if (typeof entry === "string") return entry;
  return "pattern" in entry ? entry.pattern : "";
}

/** Splits a line into shell words. Returns none for invalid shell, such as a line of a here-document. */
function wordsOf(line: string): ParseEntry[] {
  try {
    return parse(line, (name) => (name === "HOME" ? homedir() : `$${name}`));
  } catch {
    return [];
  }
}
