import { readFile } from "node:fs/promises";
import * as v from "valibot";
import { AccessRule } from "../../protocol/sandbox.ts";
import type { RunRecord } from "../domain/record.ts";
import { rulesFile, sandboxFolder } from "../sandbox/folder.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { runFileTask } from "../worktrees/files/client.ts";
import { disableWritableSettings } from "../worktrees/git-settings.ts";

const StoredRules = v.pipe(v.string(), v.parseJson(), v.array(AccessRule));

/** Disables the git settings that a sandboxed run made, and removes its temporary files. Resolves to a warning. */
export async function cleanUpSandbox({ id, cwd }: RunRecord): Promise<string | undefined> {
  const rules = v.safeParse(StoredRules, await readFile(rulesFile(id), "utf8").catch(ignore));
  try {
    const renamed = rules.success && cwd ? await disableWritableSettings(cwd, rules.output) : [];
    if (renamed.length === 0) return undefined;
    return `Git settings that appeared during the run could start a program outside its sandbox, so they were renamed: ${renamed.join(", ")}`;
  } catch (error) {
    return `The run left git settings that could start a program, and they could not be disabled: ${messageOf(error)}`;
  } finally {
    await runFileTask("removePath", sandboxFolder(id)).catch(ignore);
  }
}
