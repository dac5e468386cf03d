import { answerCommand } from "../domain/notices.ts";
import { shortId } from "../domain/views.ts";
import { oneLine } from "../text/plain.ts";
import type { FailureGroup, TaskFacts } from "./types.ts";

/** A word with a digit in it, and a request's ID, which may by chance have none. */
const ID_OR_NUMBER = /\b(req|msg|call|resp|chatcmpl|toolu)[_-][\w-]+|[\w.-]*\d[\w.-]*/g;
/** A longer word is a blob, and matching it would take quadratic time. */
const BLOB = /\S{200,}/g;

/** `command` is the batch's own, if that is known. */
export function groupFailures(tasks: TaskFacts[], command = "subagents batch …"): FailureGroup[] {
  const groups = Map.groupBy(
    tasks.filter(({ state }) => state !== "completed"),
    causeOf,
  );
  return [...groups.values()]
    .map((group) => {
      const first = group[0] as TaskFacts;
      const { code, message } = errorOf(first);
      return {
        code,
        keys: group.map(({ key }) => key),
        example: { key: first.key, id: first.id, message },
        next: nextFor(first, command),
      };
    })
    .sort((a, b) => b.keys.length - a.keys.length);
}

/** The error without what differs from one task to the next: IDs, numbers, and the names of the task's own files. */
function causeOf(task: TaskFacts): string {
  const { code, message } = errorOf(task);
  const own = [task.label, ...task.files.slice(0, 20).map(({ path }) => path)].filter((name) => /\w[./]\w/.test(name));
  const general = own
    .reduce((text, name) => text.replaceAll(name, "0"), message)
    .replace(BLOB, "0")
    .replace(ID_OR_NUMBER, "0");
  return `${code} ${oneLine(general)}`;
}

function errorOf({ error }: TaskFacts): NonNullable<TaskFacts["error"]> {
  return error ?? { code: "STOPPED", message: "It was stopped." };
}

function nextFor(task: TaskFacts, command: string): string {
  const { code, message } = errorOf(task);
  const id = shortId(task.id ?? "");
  const again = command.replace(" --retry-failed", "");
  if (message.startsWith("The batch reached"))
    return `${again} --max-${message.includes("cost") ? "cost" : "tokens"} HIGHER`;
  if (code === "STOPPED" || code === "INTERRUPTED") return again;
  if (code === "AGENT_TIMEOUT") return `${again} --retry-failed --timeout-ms LONGER`;
  if (code === "NEEDS_INPUT") return answerCommand(id);
  if (code === "VERIFY_FAILED") return `subagents continue ${id} 'Make the verify command pass'`;
  return code === "RESULT_INVALID" || code === "BUDGET_EXHAUSTED"
    ? `subagents transcript ${id}`
    : `${again} --retry-failed`;
}
