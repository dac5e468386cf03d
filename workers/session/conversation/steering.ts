import type { TextContent, UserMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { Job } from "../../../protocol/job.ts";

/** An attempt's steering. It goes straight to the agent, past commands and templates, so it is always just text. */
export class SteeringQueue {
  /** How many of the messages are in the conversation. */
  seen: number;
  readonly #unseen: UserMessage[] = [];
  #session: AgentSession | undefined;

  constructor({ held, later }: Job["steering"]) {
    this.seen = held;
    for (const message of later) this.add(message);
  }

  get hasUnseen(): boolean {
    return this.#unseen.length > 0;
  }

  add(text: string): void {
    const message: UserMessage = { role: "user", content: [{ type: "text", text }], timestamp: Date.now() };
    this.#unseen.push(message);
    this.#session?.agent.steer(message);
  }

  /** Starts steering the session. Skips messages that an earlier attempt already added to the conversation. */
  attach(session: AgentSession, unanswered: string[]): void {
    for (const text of unanswered) {
      if ((this.#unseen[0]?.content[0] as TextContent | undefined)?.text !== text) continue;
      this.#unseen.shift();
      this.seen++;
    }
    this.#session = session;
    session.agent.steeringMode = "all";
    for (const message of this.#unseen) session.agent.steer(message);
    session.subscribe((event) => {
      if (event.type !== "message_end" || event.message !== this.#unseen[0]) return;
      this.#unseen.shift();
      this.seen++;
    });
  }

  /** Takes the next message back from an idle agent, for the caller to start a new round with. */
  takeNext(): string {
    const [part] = (this.#unseen.shift() as UserMessage).content as [TextContent];
    this.seen++;
    this.#session?.agent.clearSteeringQueue();
    for (const message of this.#unseen) this.#session?.agent.steer(message);
    return part.text;
  }
}
