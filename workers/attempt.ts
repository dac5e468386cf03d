import { AsyncLocalStorage } from "node:async_hooks";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { onAbort, within } from "../lib/shared/async.ts";
import { endings } from "../lib/shared/endings.ts";
import { ignore } from "../lib/shared/errors.ts";
import type { Sdk } from "../lib/shared/pi/sdk.ts";
import { addSecrets } from "../lib/shared/text/secrets.ts";
import type { AttemptGuest, AttemptHost } from "../protocol/endpoints.ts";
import type { Job } from "../protocol/job.ts";
import type { AttemptSummary, VerifyCall } from "../protocol/messages.ts";
import { endChildren } from "./containment/children.ts";
import { restoreEnvironment } from "./containment/environment-changes.ts";
import { isClean } from "./containment/leftovers.ts";
import { type AttemptScope, inScope } from "./containment/scope.ts";
import { HostLink } from "./host-link.ts";
import { ModelStreams } from "./relay/streams.ts";
import { converse } from "./session/conversation/converse.ts";
import { SteeringQueue } from "./session/conversation/steering.ts";
import { runVerifyCommand } from "./session/conversation/verify.ts";
import { type ChildSession, createSession, startExtensions } from "./session/create.ts";

/** One attempt in a worker: open a session, talk until there is an outcome, and close it. */
export class WorkerAttempt {
  readonly guest: AttemptGuest;
  readonly #sdk: Sdk;
  readonly #job: Job;
  readonly #link: HostLink;
  readonly #steering: SteeringQueue;
  readonly #streams: ModelStreams;
  readonly #abort = new AbortController();
  #verify: AttemptGuest["verify"] = () => Promise.reject(new Error("The attempt has no session."));

  constructor(sdk: Sdk, job: Job, host: AttemptHost) {
    addSecrets(job.secrets ?? []);
    this.#sdk = sdk;
    this.#job = job;
    this.#link = new HostLink(host);
    this.#steering = new SteeringQueue(job.steering);
    this.#streams = new ModelStreams(this.#link, this.#steering);
    this.guest = {
      steer: async (message) => this.#steering.add(message),
      addSecrets: async (secrets) => addSecrets(secrets),
      abort: async () => this.#abort.abort(),
      deltas: async (callId, deltas) => this.#streams.receive(callId, deltas),
      hook: async (callId, name, value) => this.#streams.runHook(callId, name, value),
      verify: (call) => this.#verify(call),
    };
  }

  run(): Promise<AttemptSummary> {
    return inScope(this.#job, this.#link, async (scope: AttemptScope) => {
      const closed = await this.#runSession();
      await endChildren(scope);
      return { reusable: closed && (await isClean(scope)), ranCommands: scope.ranCommands };
    });
  }

  /** Opens, runs and closes the session. Resolves to whether it closed within the grace period. */
  async #runSession(): Promise<boolean> {
    let child: ChildSession | undefined;
    try {
      child = await createSession(this.#sdk, this.#job, this.#link, this.#streams);
      await this.#converse(child);
    } catch (error) {
      await this.#link.fail(endings.threw(error, "AGENT_FAILED"));
    }
    return child ? this.#close(child.session) : true;
  }

  async #converse(child: ChildSession): Promise<void> {
    const { session } = child;
    const { signal } = this.#abort;
    const { cwd, sandbox, envChanges, task } = this.#job;
    // If the session fails to abort, the host ends this worker after the grace period.
    onAbort(signal, () => session.abort().catch(ignore));
    // Bound to this attempt's scope, so that the command gets the attempt's environment and is tracked as its child.
    this.#verify = AsyncLocalStorage.bind((call: VerifyCall) =>
      runVerifyCommand(this.#sdk, session.settingsManager, { ...call, cwd, sandbox: sandbox?.verify, signal }),
    );
    await startExtensions(child, this.#job, this.#link);
    restoreEnvironment(envChanges);
    await converse({ ...child, steering: this.#steering, link: this.#link, task: task.text, signal });
  }

  async #close(session: AgentSession): Promise<boolean> {
    const shutdown = session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" }).then(() => true);
    const isInTime = await within(this.#job.graceMs, shutdown);
    session.dispose();
    return isInTime ?? false;
  }
}
