import { statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { detailsOf } from "../../../batch/report/details.ts";
import { pageOf } from "../../../batch/report/html.ts";
import { readReport } from "../../../batch/report/read.ts";
import { sectionsText, totalsText } from "../../../batch/report/text.ts";
import { messageOf } from "../../../shared/errors.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { blocksText, messageBlocks } from "../../ui/views/messages.ts";
import type { Shell } from "../shell.ts";

const IN_TRANSCRIPT = { characters: 8000, resultLines: 30 };

export async function report(
  shell: Shell,
  file: string,
  { html, json }: { html?: string; json?: boolean },
): Promise<void> {
  const [output, input] = [html, file].map((path) => (path ? statSync(path, { throwIfNoEntry: false }) : undefined));
  if (output && output.ino === input?.ino && output.dev === input.dev)
    throw invalid("--html is the results file. Name another");
  const access = await shell.access();
  const read = await readReport(file, access);
  if (html) {
    const details = await detailsOf(read, access, (messages) =>
      blocksText(messages.flatMap((message) => messageBlocks(message, IN_TRANSCRIPT))),
    );
    await writeFile(html, await pageOf(basename(file), read, details)).catch((error) => {
      throw invalid(`--html cannot be written: ${messageOf(error)}`, error);
    });
    shell.say(`Wrote ${html}. It has the tasks' prompts, transcripts and diffs, so share it as you would those.`);
  }
  const path = file === "-" ? undefined : resolve(file);
  await shell.print(
    read.report,
    () => [totalsText(read.report, read.tasks, path), ...sectionsText(read.report, read.tasks, "whole")].join("\n\n"),
    { json },
  );
}
