// The report as one page. Its script and styles are built into dist/, and are only ever read here as text.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { packageFile } from "../package-files.ts";
import { clip, plural } from "../text/wording.ts";
import type { FileStat } from "../worktrees/patch.ts";
import type { ReadReport } from "./read.ts";
import type { PageData, TaskDetail } from "./types.ts";

const [MOST_FILES, MESSAGE_LIMIT] = [50, 300];

export async function pageOf(title: string, { report, tasks }: ReadReport, details: TaskDetail[]): Promise<string> {
  const [script = "", style] = await Promise.all(
    ["js", "css"].map((kind) => readFile(packageFile(`dist/report-page.${kind}`), "utf8")),
  );
  const brief = tasks.map(({ error, files, ...task }) => ({
    ...task,
    error: error && { ...error, message: clip(error.message, MESSAGE_LIMIT) },
    files: files.length > MOST_FILES ? [...files.slice(0, MOST_FILES), summed(files.slice(MOST_FILES))] : files,
  }));
  const data: PageData = { title, report, tasks: brief, abridged: details.filter(({ leftOut }) => leftOut).length };
  // Only our own script may run, and nothing may be fetched, whatever a model's text contains.
  const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${createHash("sha256").update(script).digest("base64")}'`;
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Batch report</title>
<style>${style}</style>
<body>
<noscript>This report needs JavaScript. "subagents report" prints it as text.</noscript>
<script type="application/json" id="data">${embedded(data)}</script>
<script type="application/jsonl" id="details">${details.map(embedded).join("\n")}</script>
<script>${script}</script>
</html>
`;
}

function summed(files: FileStat[]): FileStat {
  const sum = (kind: "added" | "removed"): number => files.reduce((all, file) => all + file[kind], 0);
  return { path: plural(files.length, "other file"), added: sum("added"), removed: sum("removed"), isEmptied: false };
}

/** JSON with no `<` in it, so that no text can end its element. */
function embedded(value: unknown): string {
  return JSON.stringify(value).replaceAll("<", "\\u003c");
}
