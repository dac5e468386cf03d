import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { RunDetail } from "../domain/views.ts";

const CHANNEL = "subagents:actions";

/** An entry in a run's menu in `/subagents`. */
export interface SubagentAction {
  label: string;
  /** Default: always. An action whose test throws is hidden. */
  visible?(run: RunDetail): boolean;
  /** An error is shown to the user. */
  run(run: RunDetail, context: ExtensionCommandContext): void | Promise<void>;
}

/** Lasts until the session is replaced, or the returned function is called. The order of loading does not matter. */
export function registerSubagentAction(pi: ExtensionAPI, action: SubagentAction): () => void {
  return pi.events.on(CHANNEL, (add) => (add as (action: SubagentAction) => void)(action));
}

export function customActionsFor(pi: ExtensionAPI, run: RunDetail): SubagentAction[] {
  const actions: SubagentAction[] = [];
  pi.events.emit(CHANNEL, (action: SubagentAction) => {
    try {
      if (action.visible?.(run) ?? true) actions.push(action);
    } catch {}
  });
  return actions;
}
