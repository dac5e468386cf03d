import { readFile } from "node:fs/promises";
import * as v from "valibot";
import { AccessRule } from "../../../protocol/sandbox.ts";
import { type RunRecord, withWarning } from "../../domain/record.ts";
import { ignore, messageOf, unlessMissing } from "../../shared/errors.ts";
import { rulesFile, sandboxFolder } from "../../system/sandbox/folder.ts";
import { disableWritableSettings } from "../../worktrees/guards/git-settings.ts";
import { runFileTask } from "../../worktrees/ignored/client.ts";

const StoredRules = v.pipe(v.string(), v.parseJson(), v.array(AccessRule));

/** Disables the git settings that a sandboxed run made, and removes its temporary files. The run fails if they stay live. */
export async function cleanUpSandbox(record: RunRecord): Promise<RunRecord> {
  const { id, cwd } = record;
  try {
    // A sandbox that never opened has no rules.
    const rules = v.safeParse(StoredRules, await readFile(rulesFile(id), "utf8").catch(unlessMissing));
    const renamed = rules.success && cwd ? await disableWritableSettings(cwd, rules.output) : [];
    if (renamed.length === 0) return record;
    const warning = `Git settings that appeared during the run could start a program outside its sandbox, so they were renamed: ${renamed.join(", ")}`;
    return withWarning(record, warning);
  } catch (error) {
    const message = `The run left git settings that could start a program, and they could not be disabled: ${messageOf(error)}. Remove them before you run git in ${cwd}.`;
    if (record.state !== "completed") return withWarning(record, message);
    return { ...record, state: "failed", error: { code: "AGENT_FAILED", message } };
  } finally {
    // Temporary files that stay only take up room.
    await runFileTask("removePath", sandboxFolder(id)).catch(ignore);
  }
}
