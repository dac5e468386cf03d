// A redirect replaces a path that leads to the user's files with the matching path of a worktree.

import { sep } from "node:path";
import type { Redirect } from "../domain/changes/worktree.ts";
import { isInside } from "../shared/paths.ts";

export class Redirects {
  readonly list: Redirect[];
  readonly #targets: Map<string, string>;
  readonly #pattern: RegExp;

  /** Where several match, the longest `from` wins. So a redirect to itself exempts a directory inside another. */
  constructor(list: Redirect[]) {
    this.list = list.toSorted((a, b) => b.from.length - a.from.length);
    this.#targets = new Map(list.flatMap(spellingsOf).map(({ from, to }) => [from, to]));
    const paths = [...this.#targets.keys()].sort((a, b) => b.length - a.length).map(escapeRegExp);
    // Only a whole path matches: for /src/app, neither /src/app2 nor /usr/src/app does. A flag such as -I may precede it.
    const start = String.raw`(?:(?<![\w.~@})\]-])|(?<=(?:^|[\s"'=;])-[A-Za-z]+))`;
    this.#pattern = new RegExp(`${start}(?:${paths.join("|") || "(?!)"})(?![\\w@+~-]|\\.\\w)`, "g");
  }

  /** Returns the redirected path, or undefined if the path needs no redirect. */
  path(path: string): string | undefined {
    const redirect = this.list.find(({ from }) => isInside(from, path));
    return redirect && redirect.to !== redirect.from ? redirect.to + path.slice(redirect.from.length) : undefined;
  }

  /** A quick test of whether the bytes may hold a redirected path, which avoids decoding most files. */
  mayMatch(bytes: Buffer): boolean {
    return [...this.#targets.keys()].some((from) => bytes.includes(from));
  }

  /** Redirects every path in a text. */
  text(text: string): string {
    return text.replace(this.#pattern, (from) => this.#targets.get(from) as string);
  }
}

/** Files hold a path as it is, in a URL, and on Windows with forward slashes or escaped backslashes. */
function spellingsOf({ from, to }: Redirect): Redirect[] {
  const forward = (path: string): string => path.replaceAll(sep, "/");
  const spellings = [
    (path: string) => encodeURI(forward(path)),
    (path: string) => path.replaceAll("\\", "\\\\"),
    forward,
  ];
  // The plain spelling comes last, so that it wins where two spellings are the same.
  return [...spellings.map((spell) => ({ from: spell(from), to: spell(to) })), { from, to }];
}

function escapeRegExp(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
