import type { ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { Command } from "commander";
import { parseArgsStringToArgv } from "string-argv";
import { backendFor } from "../../batch/cluster/backend-for.ts";
import { type BatchFlags, outputError, withBatchFlags } from "../../batch/input/flags.ts";
import { type FileBatch, readBatch } from "../../batch/input/read-file.ts";
import { announcement, progressLine, summary } from "../../batch/output/wording.ts";
import { writeBatch } from "../../batch/output/write-file.ts";
import { ClosingReport } from "../../batch/report/closing.ts";
import type { CheckedBatch } from "../../batch/run-batch.ts";
import type { Parent } from "../../domain/parent.ts";
import type { Notice } from "../../domain/views.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { plain } from "../../shared/text/plain.ts";
import { batchName } from "../ui/format.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";
import { tell } from "./open-command.ts";

const REPAINT_MS = 1000;

type Parsed = { kind: "batch"; file: string; flags: BatchFlags } | { kind: "help" | "error"; text: string };

interface Session {
  context: ExtensionCommandContext;
  manager: Manager;
  parent: Parent;
}

/** A batch whose input has been checked. */
interface StartedBatch {
  batch: FileBatch;
  checked: CheckedBatch;
  name: string;
  startedAt: number;
  closing: ClosingReport;
  /** Resolves when the results are written: to the reason why the batch ended early, if it did. */
  ended: Promise<string | undefined>;
}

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
  const session: Session = { context, manager: await subagents.manager(), parent: await subagents.parent(context) };

  const started = await start(batch, batchName(batch.out ?? file), session);
  await tell(context, `${started.name}: ${plain(announcement(started.checked, batch))}`);
  if (batch.isDryRun) {
    await started.ended;
    return;
  }

  const hideProgress = showProgress(started, session);
  const notice = started.ended.then((failure) => {
    hideProgress();
    return closingNotice(started, failure, session.manager);
  });
  // With a UI, the report fails only if the conversation has closed, so that nobody is left to tell.
  if (context.hasUI) notice.then(followUp).catch(ignore);
  else await tell(context, (await notice).text);
}

/** Rejects if the batch is refused. After that it goes on in the background, and disposal waits for it. */
async function start(batch: FileBatch, name: string, { context, manager, parent }: Session): Promise<StartedBatch> {
  const checking = Promise.withResolvers<CheckedBatch>();
  const closing = new ClosingReport();
  const written = writeBatch(batch, manager, parent, {
    backendFor,
    onStart: checking.resolve,
    onResult: (result) => closing.add(result),
    notify(message) {
      if (!manager.isDisposed) void tell(context, plain(message), "warning");
    },
  });
  written.catch(checking.reject);
  const ended = written.then(() => undefined, messageOf);
  const stopHoldingManager = manager.beforeClosing(() => ended);
  void ended.finally(stopHoldingManager);
  const checked = await checking.promise;
  return { batch, checked, name, startedAt: performance.now(), closing, ended };
}

/** Keeps a line of progress below the editor. Returns the function that removes it. */
function showProgress(
  { batch, checked, name, startedAt }: StartedBatch,
  { context: { ui }, manager, parent }: Session,
): () => void {
  const { backgroundWidget } = manager.settingsAt(parent);
  const show = (lines: string[] | undefined): void => {
    if (backgroundWidget && !manager.isDisposed)
      ui.setWidget(`subagents ${batch.out}`, lines, { placement: "belowEditor" });
  };
  const repaint = (): void => show([`${name}  ${progressLine(checked.progress(), performance.now() - startedAt)}`]);
  const timer = setInterval(repaint, REPAINT_MS).unref();
  repaint();
  return () => {
    clearInterval(timer);
    show(undefined);
  };
}

async function closingNotice(
  { batch, checked, name, startedAt, closing }: StartedBatch,
  failure: string | undefined,
  manager: Manager,
): Promise<Notice> {
  const progress = checked.progress();
  const headline = [
    `${name}:`,
    failure,
    summary(progress, performance.now() - startedAt, batch),
    `The results are in ${[batch.out, batch.csv].filter(Boolean).join(" and ")}.`,
  ]
    .filter(Boolean)
    .join(" ");
  // The results are on disk, so the headline goes out even if the store has closed and the details cannot be read.
  const details = await closing.text(checked, batch, manager).catch(() => []);
  const outcome = progress.failed > 0 ? "failed" : "completed";
  return {
    id: `${batch.out} ${startedAt}`,
    state: failure ? "stopped" : outcome,
    name,
    text: plain([headline, ...details].join("\n")),
    // The user started it, and did not ask for a turn of the model's.
    isQuiet: true,
    detail: progressLine(progress, 0),
  };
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
