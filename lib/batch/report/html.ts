// The report as one page. Its script and styles are built into dist/, and are only ever read here as text.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { packageFile } from "../../package-files.ts";
import { readable } from "./details.ts";
import type { ReadReport } from "./read.ts";
import type { PageData, TaskDetail, TaskFacts } from "./types.ts";

export async function pageOf(title: string, { report, tasks }: ReadReport, details: TaskDetail[]): Promise<string> {
  const [script = "", style] = await Promise.all(
    ["js", "css"].map((kind) => readFile(packageFile(`dist/report-page.${kind}`), "utf8")),
  );
  const content = {
    title,
    report,
    tasks: tasks.map(forPage),
    abridged: details.filter(({ own, others }) => [own, ...others].some(({ leftOut }) => leftOut)).length,
  };
  const data: PageData = { id: createHash("sha256").update(JSON.stringify(content)).digest("hex"), ...content };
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

function forPage(task: TaskFacts): TaskFacts {
  return {
    ...withReadableError(task),
    label: readable(task.label),
    refusal: task.refusal && readable(task.refusal),
    files: task.files.map(({ edits, ...file }) => file),
    others: task.others.map(withReadableError),
  };
}

function withReadableError<Run extends Pick<TaskFacts, "error">>(run: Run): Run {
  return { ...run, error: run.error && { ...run.error, message: readable(run.error.message) } };
}

/** JSON with no `<` in it, so that no text can end its element. */
function embedded(value: unknown): string {
  return JSON.stringify(value).replaceAll("<", "\\u003c");
}
