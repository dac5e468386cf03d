import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { AutocompleteItem } from "@earendil-works/pi-tui";
import { oneLine } from "../../shared/text/plain.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";
import { rolesAt } from "./role-commands.ts";

const SUBCOMMANDS: AutocompleteItem[] = [
  { value: "run ", label: "run", description: "ROLE TASK: start a subagent" },
  { value: "roles", label: "roles", description: "List the roles" },
  { value: "batch ", label: "batch", description: "FILE: run a batch of tasks" },
];

/** What may follow `/subagents `. Enter takes an open suggestion, so a command that is whole gets none. */
export async function completionsOf(
  typed: string,
  context: ExtensionContext,
  subagents: SubagentsApi,
): Promise<AutocompleteItem[]> {
  const roles = /^run \S*$/.test(typed) ? await rolesAt(context, subagents) : [];
  const runs = roles
    .filter(({ name, problem }) => !problem && name === oneLine(name) && !name.includes(" "))
    .map(({ name, description = "" }) => ({ value: `run ${name} `, label: name, description: oneLine(description) }));
  return [...SUBCOMMANDS, ...runs].filter(({ value }) => value.startsWith(typed) && value !== typed);
}
