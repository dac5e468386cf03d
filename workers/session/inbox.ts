import type { TextContent, UserMessage } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";

/** An attempt's steering. It goes straight to the agent, past commands and templates, so it is always just text. */
export class Inbox {
  /** How many of the messages are in the conversation. */
  seen = 0;
  readonly #unseen: UserMessage[] = [];
  #session: AgentSession | undefined;

  constructor(messages: string[]) {
    for (const message of messages) this.add(message);
  }

  get hasUnseen(): boolean {
    return this.#unseen.length > 0;
  }

  add(text: string): void {
    const message: UserMessage = { role: "user", content: [{ type: "text", text }], timestamp: Date.now() };
    this.#unseen.push(message);
    this.#session?.agent.steer(message);
  }

  attach(session: AgentSession): void {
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
