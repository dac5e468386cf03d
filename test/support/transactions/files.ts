// Files as plain data, which the model can change and the player can compare.
import { lstatSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export interface File {
  text: string;
  mode: number;
}

/** By path. */
export type Files = Record<string, File>;

/** Every file of a checkout, ignored or not, so that anything which an apply leaves behind shows too. */
export function readFiles(root: string, folder = ""): Files {
  const files: Files = {};
  for (const name of readdirSync(join(root, folder))) {
    if (name === ".git") continue;
    const path = join(folder, name);
    const stats = lstatSync(join(root, path));
    if (stats.isDirectory()) Object.assign(files, readFiles(root, path));
    else files[path] = { text: readFileSync(join(root, path), "utf8"), mode: stats.mode & 0o777 };
  }
  return files;
}

/** The files of a commit, all of which must be text. */
export function readCommit(git: (...args: string[]) => string, commit: string): Files {
  const files: Files = {};
  for (const line of git("ls-tree", "-r", commit).split("\n")) {
    const [entry = "", path = ""] = line.split("\t");
    files[path] = { text: "", mode: Number.parseInt(entry, 8) & 0o777 };
  }
  for (const line of git("grep", "--null", "", commit).split("\n")) {
    const [path = "", text] = line.slice(`${commit}:`.length).split("\0");
    (files[path] as File).text += `${text}\n`;
  }
  return files;
}

/** A line for each file that differs. */
export function differences(expected: Files, found: Files): string[] {
  const describe = (file: File | undefined): string =>
    file ? `${JSON.stringify(file.text)} with mode ${file.mode.toString(8)}` : "absent";
  return Object.keys({ ...expected, ...found })
    .filter((path) => describe(expected[path]) !== describe(found[path]))
    .map((path) => `${path} should be ${describe(expected[path])}, and is ${describe(found[path])}`);
}
