import { ignore } from "../../protocol/errors.ts";
import { noUsage } from "../../protocol/pi.ts";
import { unlessAborted } from "../../protocol/waiting.ts";
import { Peer } from "../control/peer.ts";
import type { Ask } from "../shapes/gate.ts";
import type { Services } from "../shapes/parent.ts";
import type { Spending } from "../shapes/record.ts";
import { type RunRecord, type RunStatus, tokensOf } from "../shapes/record.ts";

/**
 * Attends a detached run: shows its progress, rules on its calls, and puts its questions to the user. Resolves when the run has settled, its
 * manager has gone or the signal aborts.
 */
export async function attend(
  { id, owner }: RunRecord,
  { ask, gate }: Services,
  onProgress: (status: RunStatus) => void,
  signal: AbortSignal,
): Promise<void> {
  const questions = new Map<number, AbortController>();
  const peer: Peer | undefined = await Peer.dial(owner?.socket, {
    progress: ({ status }) => onProgress(status),
    withdraw: ({ callId }) => questions.get(callId)?.abort(),
    ...(gate && {
      async judge({ call }) {
        const manager = peer as Peer;
        const consult: Ask = (question, withdrawn) =>
          unlessAborted(withdrawn, manager.ask("consult", { id, question }));
        const ruling = await gate.judge(call, consult, AbortSignal.any([signal, manager.gone]));
        signal.throwIfAborted();
        return ruling;
      },
    }),
    ...(ask && {
      async ask({ question }) {
        const withdrawal = new AbortController();
        questions.set(question.callId, withdrawal);
        const answer = await ask(question, AbortSignal.any([withdrawal.signal, signal, (peer as Peer).gone]));
        // A dialog that closes because Pi does is no answer.
        signal.throwIfAborted();
        return answer;
      },
    }),
  });
  if (peer) await unlessAborted(signal, peer.ask("attach", { id }).catch(ignore)).finally(() => peer.close());
}

/** The store has a run's total, and not its parts. */
export function spendingOf({ progress: { accounting, state } }: RunStatus): Spending[] {
  const { cost, estimated, ...tokens } = accounting;
  const usage = { ...tokens, totalTokens: tokensOf(accounting), cost: { ...noUsage().cost, total: cost } };
  return state.model && (usage.totalTokens > 0 || cost > 0)
    ? [{ provider: state.model.provider, model: state.model.model, usage }]
    : [];
}
