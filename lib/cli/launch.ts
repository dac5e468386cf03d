// The commands that start one run, and wait for it.

import { ignore } from "../../protocol/errors.ts";
import { onAbort } from "../../protocol/waiting.ts";
import { ContinueRequest, parseArguments } from "../shapes/request.ts";
import { answerOf, shortId } from "../shapes/views.ts";
import { plural } from "../text/wording.ts";
import { valueText } from "../ui/format.ts";
import { idFor } from "./runs.ts";
import { EXIT, type Shell } from "./shell.ts";

interface Flags {
  json?: boolean;
  approve?: boolean;
}

export async function continueRun(
  shell: Shell,
  prefix: string,
  message: string | undefined,
  flags: Flags,
): Promise<void> {
  const request = parseArguments(ContinueRequest, { id: await idFor(shell, prefix), message, mode: "foreground" });
  const manager = await shell.manager();
  const { id } = await manager.continue(request, await shell.parent(flags.approve));
  const run = await manager.wait(id).finally(onAbort(shell.interruption(), () => manager.stop(id).catch(ignore)));
  shell.exitCode = run.state === "completed" ? EXIT.ok : shell.interruption().aborted ? EXIT.interrupted : EXIT.failed;
  if (flags.json) return shell.print(answerOf(run), String, flags);
  for (const warning of run.warnings ?? []) shell.say(`Warning: ${warning}`);
  if (run.changes) shell.say(`It changed ${plural(run.changes.files.length, "file")}: subagents apply ${shortId(id)}`);
  if (run.state === "completed") await shell.print(undefined, () => valueText(run.value), flags);
  else shell.say(`Run ${shortId(id)} ${run.state}.${run.error ? ` ${run.error.code}: ${run.error.message}` : ""}`);
}
