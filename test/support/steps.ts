// Short ways to write what a scripted model does.
import type { Reply, Request, Step } from "./model.ts";

export const call = (tool: string, args: unknown = {}): Reply => ({ calls: [[tool, args]] });
export const bash = (command: string): Reply => call("bash", { command });
export const fault = (kind: string, args: object = {}): Reply => call("fault", { kind, ...args });
export const echoTool = ({ lastToolResult }: Request): string => lastToolResult ?? "";
export const never = (): Promise<never> => new Promise(() => {});

/** A step that the model takes only once the test calls `open`. */
export function latch(reply: string | Reply): Step & { open(): void } {
  const { promise, resolve } = Promise.withResolvers<string | Reply>();
  return Object.assign(() => promise, { open: () => resolve(reply) });
}

/** A different step each time that the turn is reached, as by a retry. The last one repeats. */
export function inOrder(...steps: Step[]): Step {
  return (request) => {
    const step = (steps.length > 1 ? steps.shift() : steps[0]) as Step;
    return typeof step === "function" ? step(request) : step;
  };
}
