import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import type { RunDetail } from "../../domain/views.ts";

const CHANNEL = "subagents:actions";

/** An entry in a run's menu in `/subagents`. */
export interface SubagentAction {
  label: string;
  /** Whether to offer the action for this run. Default: always. The action is hidden if this throws. */
  visible?(run: RunDetail): boolean;
  /** Performs the action. If it throws, the error is shown to the user. */
  run(run: RunDetail, context: ExtensionCommandContext): void | Promise<void>;
}

/** Adds an action until the session is replaced or the returned function is called. Load order does not matter. */
export function registerSubagentAction(pi: ExtensionAPI, action: SubagentAction): () => void {
  return pi.events.on(CHANNEL, (add) => (add as (action: SubagentAction) => void)(action));
}

export function customActionsFor(pi: ExtensionAPI, run: RunDetail): SubagentAction[] {
  const actions: SubagentAction[] = [];
  pi.events.emit(CHANNEL, (action: SubagentAction) => {
    try {
      if (action.visible?.(run) ?? true) actions.push(action);
    } catch {
      // Another extension's fault hides its own action, and leaves the menu working.
    }
  });
  return actions;
}
