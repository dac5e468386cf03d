// The sample project and its runs. Each run changes several files, so that half of one can be told from all or none.
import type { File, Files } from "./files.ts";

export const CHECKOUTS = ["project", "second"] as const;
export type CheckoutName = (typeof CHECKOUTS)[number];

/** Far enough apart for git to merge changes to any two. The user edits only the first. */
const lines = (...texts: string[]): string => `${["user 0", ...texts].join("\n-\n-\n")}\n`;

export const PROJECT: Files = {
  ".gitattributes": { text: "crlf.txt text eol=lf\n", mode: 0o644 },
  ".gitignore": { text: "*.out\n", mode: 0o644 },
  "shared.txt": { text: lines("one", "two", "three", "four"), mode: 0o644 },
  "log.txt": { text: lines("last entry"), mode: 0o644 },
  "private.txt": { text: lines("key"), mode: 0o600 },
  // Git stores this without its carriage returns, as it stores a notebook without its outputs under a filter.
  "crlf.txt": { text: lines("title").replaceAll("\n", "\r\n"), mode: 0o644 },
  "old/private.txt": { text: "obsolete\n", mode: 0o600 },
  "script.sh": { text: lines("true"), mode: 0o644 },
};

export const USERS_FILES = ["shared.txt", "log.txt", "private.txt", "crlf.txt", "script.sh"];

/** What a run does to one file. */
export interface Change {
  path: string;
  command: string;
  stateIn(file: File | undefined): "present" | "absent" | "conflict";
  make(file: File): File | undefined;
  reverse(file: File): File | undefined;
}

export const RUNS = {
  adds: [replace("shared.txt", "one", "ONE"), replace("private.txt", "key", "KEY"), create("new/deep/file.txt")],
  removes: [replace("shared.txt", "two", "TWO"), remove("old/private.txt"), makeExecutable("script.sh")],
  appends: [replace("log.txt", "last entry", "last entry\nnew entry"), create("ignored.out")],
  retitles: [replace("shared.txt", "three", "THREE"), replace("crlf.txt", "title", "TITLE")],
  rival: [replace("shared.txt", "three", "3"), create("rival.txt")],
} satisfies Record<string, Change[]>;

export type RunName = keyof typeof RUNS;
export const RUN_NAMES = Object.keys(RUNS) as RunName[];

export function withUsersEdit({ text, mode }: File, edit: number): File {
  return { text: text.replace(/^user \d+/, `user ${edit}`), mode };
}

function replace(path: string, from: string, to: string): Change {
  const asStored = (file: File | undefined): string => file?.text.replaceAll("\r", "") ?? "";
  return {
    path,
    command: `sed -i 's/^${from}$/${to.replaceAll("\n", "\\n")}/' ${path}`,
    stateIn(file) {
      if (asStored(file).includes(`\n${to}\n`)) return "present";
      return asStored(file).includes(`\n${from}\n`) ? "absent" : "conflict";
    },
    make: (file) => ({ ...file, text: asStored(file).replace(from, to) }),
    reverse: (file) => ({ ...file, text: asStored(file).replace(to, from) }),
  };
}

function create(path: string): Change {
  return {
    path,
    command: `mkdir -p $(dirname ${path}) && echo ${path} > ${path} && git add --force ${path}`,
    stateIn: (file) => (file ? "present" : "absent"),
    make: () => ({ text: `${path}\n`, mode: 0o644 }),
    reverse: () => undefined,
  };
}

function remove(path: string): Change {
  return {
    path,
    command: `rm ${path}`,
    stateIn: (file) => (file ? "absent" : "present"),
    make: () => undefined,
    reverse: () => PROJECT[path],
  };
}

/** Whoever may read the file may then execute it. */
function makeExecutable(path: string): Change {
  return {
    path,
    command: `chmod +x ${path}`,
    stateIn: (file) => (file && file.mode & 0o100 ? "present" : "absent"),
    make: ({ text, mode }) => ({ text, mode: mode | ((mode & 0o444) >> 2) }),
    reverse: ({ text, mode }) => ({ text, mode: mode & ~0o111 }),
  };
}
