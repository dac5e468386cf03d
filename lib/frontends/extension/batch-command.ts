import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { Command } from "commander";
import { parseArgsStringToArgv } from "string-argv";
import { backendFor } from "../../batch/cluster/backend-for.ts";
import { type BatchFlags, outputError, withBatchFlags } from "../../batch/input/flags.ts";
import { readBatch } from "../../batch/input/read-file.ts";
import { announcement, progressLine, summary } from "../../batch/output/wording.ts";
import { writeBatch } from "../../batch/output/write-file.ts";
import { ClosingReport } from "../../batch/report/closing.ts";
import type { CheckedBatch } from "../../batch/run-batch.ts";
import type { Notice } from "../../domain/views.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { plain } from "../../shared/text/plain.ts";
import { batchName } from "../ui/format.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";
import { tell } from "./open-command.ts";

const REPAINT_MS = 1000;

/** `/subagents batch FILE`. Resolves once the input is checked. Without a UI it also awaits the batch, or Pi exits. */
export async function startBatch(
  args: string,
  context: ExtensionCommandContext,
  subagents: SubagentsApi,
  followUp: (notice: Notice) => void,
): Promise<void> {
  let output = "";
  const collect = (text: string): void => {
    output += text;
  };
  const command = withBatchFlags(new Command("/subagents batch"))
    .exitOverride()
    .configureOutput({ writeOut: collect, writeErr: collect, outputError, getOutHelpWidth: () => 100 });
  const words = parseArgsStringToArgv(args);
  try {
    command.parse(words, { from: "user" });
  } catch {
    return tell(context, output.trim().replace(/^error: /, ""), output.startsWith("error") ? "error" : "info");
  }
  const file = command.args[0] as string;
  const flags = command.opts<BatchFlags>();
  if (file === "-" || flags.out === "-") throw invalid("Standard input and output belong to Pi. Name a file");
  const batch = await readBatch(file, { out: `${file.replace(/\.\w+$/, "")}.results.jsonl`, ...flags }, context.cwd, [
    "/subagents",
    "batch",
    ...words,
  ]);
  const manager = await subagents.manager();
  const parent = await subagents.parent(context);

  const started = Promise.withResolvers<CheckedBatch>();
  const notify = (message: string): void => void (manager.isDisposed || tell(context, plain(message), "warning"));
  const closing = new ClosingReport();
  const written = writeBatch(batch, manager, parent, {
    backendFor,
    onStart: started.resolve,
    onResult: (result) => closing.add(result),
    notify,
  }).catch((error) => {
    started.reject(error);
    return messageOf(error);
  });
  void written.finally(manager.beforeClosing(() => written));
  const checked = await started.promise;
  const { progress } = checked;
  const startedAt = performance.now();
  const name = batchName(batch.out ?? file);
  await tell(context, `${name}: ${plain(announcement(checked, batch))}`);
  if (batch.isDryRun) return void (await written);

  const { ui, hasUI } = context;
  const { backgroundWidget } = manager.settingsAt(parent);
  const show = (line?: string): void => {
    if (backgroundWidget && !manager.isDisposed)
      ui.setWidget(`subagents ${batch.out}`, line ? [line] : undefined, { placement: "belowEditor" });
  };
  const repaint = (): void => show(`${name}  ${progressLine(progress(), performance.now() - startedAt)}`);
  const timer = setInterval(repaint, REPAINT_MS).unref();
  repaint();
  const reported = written.then(async (failure) => {
    clearInterval(timer);
    show();
    const headline = [
      `${name}:`,
      failure,
      summary(progress(), performance.now() - startedAt, batch),
      `The results are in ${[batch.out, batch.csv].filter(Boolean).join(" and ")}.`,
    ]
      .filter(Boolean)
      .join(" ");
    const text = plain([headline, ...(await closing.text(checked, batch, manager).catch(() => []))].join("\n"));
    const state = failure ? "stopped" : progress().failed > 0 ? "failed" : "completed";
    if (hasUI)
      followUp({
        id: `${batch.out} ${startedAt}`,
        state,
        name,
        text,
        // The user started it, and did not ask for a turn of the model's.
        isQuiet: true,
        detail: progressLine(progress(), 0),
      });
    else await tell(context, text);
  });
  await (hasUI ? void reported.catch(ignore) : reported);
}
