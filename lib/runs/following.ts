import type { Services } from "../domain/parent.ts";
import type { Ask } from "../domain/permissions.ts";
import type { Spending } from "../domain/record.ts";
import { type RunRecord, type RunStatus, tokensOf } from "../domain/record.ts";
import { Peer } from "../rpc/peer.ts";
import { unlessAborted } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import { noUsage } from "../shared/pi.ts";

/**
 * Attends a detached run: shows its progress, rules on its calls, and puts its questions to the user. Resolves when the run has settled, its
 * manager has gone or the signal aborts.
 */
export async function attend(
  { id, owner }: RunRecord,
  { ask, permissions }: Services,
  onProgress: (status: RunStatus) => void,
  signal: AbortSignal,
): Promise<void> {
  const questions = new Map<number, AbortController>();
  const peer: Peer | undefined = await Peer.dial(owner?.socket, {
    progress: ({ status }) => onProgress(status),
    withdraw: ({ callId }) => questions.get(callId)?.abort(),
    ...(permissions && {
      async checkToolCall({ call }) {
        const manager = peer as Peer;
        const consult: Ask = (question, withdrawn) =>
          unlessAborted(withdrawn, manager.ask("consult", { id, question }));
        const decision = await permissions.checkToolCall(call, consult, AbortSignal.any([signal, manager.gone]));
        signal.throwIfAborted();
        return decision;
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
