// Merges files that both sides changed. No merge driver runs, since one can write anywhere or drop a side's edit.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type Difference, type Git, MODES, nulSeparated, withScratchIndex } from "../git.ts";
import { type HunkRule, keepBothAdditions } from "./hunk-rules.ts";
import { hasBinary, mergeLines, type TextMerge } from "./merge-text.ts";

/** The mode and object that a tree has at one path. */
export type TreeFile = Difference["after"];

export interface FileSides {
  path: string;
  /** Absent if both sides created the file, which is a conflict. */
  base?: TreeFile;
  ours: TreeFile;
  theirs: TreeFile;
}

export interface FileMerge {
  path: string;
  outcome: TextMerge["outcome"];
  after: TreeFile;
}

export function isFile(file: TreeFile | undefined): file is TreeFile {
  return file?.mode === MODES.file || file?.mode === MODES.executable;
}

export class FileMerger {
  readonly #git: Git;
  /** Each path's `merge` attribute. */
  readonly #attributes = new Map<string, string | undefined>();

  constructor(git: Git) {
    this.#git = git;
  }

  async merge(files: FileSides[], hunkRule?: HunkRule): Promise<FileMerge[]> {
    await this.#readAttributes(files.map(({ path }) => path));
    const merges: FileMerge[] = [];
    for (const file of files) merges.push(await this.#mergeFile(file, hunkRule));
    return merges;
  }

  async #mergeFile({ path, base, ours, theirs }: FileSides, hunkRule?: HunkRule): Promise<FileMerge> {
    const mode = ours.mode === base?.mode ? theirs.mode : ours.mode;
    if (base && [ours.object, base.object].includes(theirs.object))
      return { path, outcome: "clean", after: { mode, object: ours.object } };
    if (ours.object === base?.object) return { path, outcome: "clean", after: { mode, object: theirs.object } };

    const attribute = this.#attributes.get(path);
    if (attribute === "unset" || attribute === "binary") return { path, outcome: "conflict", after: ours };
    const [ourText = "", theirText = "", baseText = ""] = await this.#read(
      base ? [ours, theirs, base] : [ours, theirs],
    );
    const texts = { path, base: baseText, ours: ourText, theirs: theirText };
    if (hasBinary(texts)) return { path, outcome: "conflict", after: ours };

    // With `merge=union`, the user has allowed joining in this file even where no test will check it.
    const rule = hunkRule ?? (attribute === "union" ? keepBothAdditions : undefined);
    const { outcome, text } = await mergeLines(this.#git, texts, base && rule);
    const after = { mode, object: text === ourText ? ours.object : await this.#write(text) };
    if (!base) return { path, outcome: "conflict", after };
    return { path, outcome: text === ourText && outcome === "byRule" ? "clean" : outcome, after };
  }

  async #readAttributes(paths: string[]): Promise<void> {
    const unknown = paths.filter((path) => !this.#attributes.has(path));
    if (unknown.length === 0) return;
    const output = await this.#git.run(["check-attr", "-z", "--stdin", "merge"], { input: nulSeparated(unknown) });
    // Each answer is the path, the attribute's name and its value.
    const fields = output.split("\0");
    for (const [at, path] of unknown.entries()) this.#attributes.set(path, fields[3 * at + 2]);
  }

  async #read(blobs: TreeFile[]): Promise<string[]> {
    const input = blobs.map(({ object }) => `${object}\n`).join("");
    const output = await this.#git.run(["cat-file", "--batch=%(objectsize)"], { input, encoding: "latin1" });
    let position = 0;
    return blobs.map(({ object }) => {
      const start = output.indexOf("\n", position) + 1;
      const size = Number(output.slice(position, start));
      if (Number.isNaN(size))
        throw new Error(`Git cannot read the object ${object}. Check the repository with git fsck`);
      position = start + size + 1;
      return output.slice(start, start + size);
    });
  }

  #write(text: string): Promise<string> {
    return withScratchIndex(this.#git, async (git, directory) => {
      const file = join(directory, "merged");
      await writeFile(file, text, "latin1");
      return git.run(["hash-object", "-w", "--no-filters", file]);
    });
  }
}
