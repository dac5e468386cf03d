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

type Parsed = { kind: "batch"; file: string; flags: BatchFlags } | { kind: "help" | "error"; text: string };

/** `/subagents batch FILE`. Resolves once the input is checked. Without a UI it also awaits the batch, or Pi exits. */
export async function startBatch(
  args: string,
  context: ExtensionCommandContext,
  subagents: SubagentsApi,
  followUp: (notice: Notice) => void,
): Promise<void> {
  const words = parseArgsStringToArgv(args);
  const parsed = parse(words);
  if (parsed.kind !== "batch") return tell(context, parsed.text, parsed.kind === "error" ? "error" : "info");
  const { file, flags } = parsed;
  if (file === "-" || flags.out === "-") throw invalid("Standard input and output belong to Pi. Name a file");
  const defaults = { out: `${file.replace(/\.\w+$/, "")}.results.jsonl` };
  const batch = await readBatch(file, { ...defaults, ...flags }, context.cwd, ["/subagents", "batch", ...words]);
  const manager = await subagents.manager();
  const parent = await subagents.parent(context);

  const started = Promise.withResolvers<CheckedBatch>();
  const notify = (message: string): void => {
    if (!manager.isDisposed) void tell(context, plain(message), "warning");
  };
  const closing = new ClosingReport();
  // It resolves to the reason why the batch ended early, if it did.
  const written = writeBatch(batch, manager, parent, {
    backendFor,
    onStart: started.resolve,
    onResult: (result) => closing.add(result),
    notify,
  }).catch((error) => {
    started.reject(error);
    return messageOf(error);
  });
  const stopHoldingManager = manager.beforeClosing(() => written);
  void written.finally(stopHoldingManager);
  const checked = await started.promise;
  const { progress } = checked;
  const startedAt = performance.now();
  const name = batchName(batch.out ?? file);
  await tell(context, `${name}: ${plain(announcement(checked, batch))}`);
  if (batch.isDryRun) {
    await written;
    return;
  }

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
    // The results are on disk, so the headline goes out even if the store has closed and the details cannot be read.
    const details = await closing.text(checked, batch, manager).catch(() => []);
    const text = plain([headline, ...details].join("\n"));
    const outcome = progress().failed > 0 ? "failed" : "completed";
    if (hasUI)
      followUp({
        id: `${batch.out} ${startedAt}`,
        state: failure ? "stopped" : outcome,
        name,
        text,
        // The user started it, and did not ask for a turn of the model's.
        isQuiet: true,
        detail: progressLine(progress(), 0),
      });
    else await tell(context, text);
  });
  // With a UI, the report fails only if the conversation has closed, so that nobody is left to tell.
  if (hasUI) reported.catch(ignore);
  else await reported;
}

function parse(words: string[]): Parsed {
  let output = "";
  const collect = (text: string): void => {
    output += text;
  };
  const command = withBatchFlags(new Command("/subagents batch"))
    .exitOverride()
    .configureOutput({ writeOut: collect, writeErr: collect, outputError, getOutHelpWidth: () => 100 });
  try {
    command.parse(words, { from: "user" });
  } catch {
    // Commander throws where it would exit, after it has written its help or its error.
    return { kind: output.startsWith("error") ? "error" : "help", text: output.trim().replace(/^error: /, "") };
  }
  const [file = ""] = command.args;
  return { kind: "batch", file, flags: command.opts<BatchFlags>() };
}
