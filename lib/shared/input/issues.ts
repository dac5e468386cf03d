import * as v from "valibot";
import { SubagentError } from "../errors.ts";
import { clip } from "../text/wording.ts";
import { entriesOf } from "./schemas.ts";

const MOST_ISSUES = 5;
const KINDS: Record<string, string> = {
  Array: "a list",
  Object: "an object",
  string: "text",
  number: "a number",
  boolean: "true or false",
};

/** Describes validation errors: the path of each rejected value, and what would be valid there. */
export function describeIssues(issues: readonly v.BaseIssue<unknown>[], schema: v.GenericSchema): string {
  return issues
    .flatMap(insideUnion)
    .slice(0, MOST_ISSUES)
    .map((issue) => {
      const place = clip(v.getDotPath(issue) ?? "the whole value");
      if (issue.expected === "never")
        return `"${place}" is not known; use ${keysAt(schema, issue.path ?? []).join(", ")}`;
      if (issue.received === "undefined") return `${place} is required`;
      if (!issue.message.startsWith("Invalid ")) return `${place} ${clip(issue.message)}`;
      return `${place} must be ${KINDS[issue.expected ?? ""] ?? issue.expected}, not ${clip(issue.received)}`;
    })
    .join("; ");
}

export function invalid(reason: string, cause?: unknown): SubagentError {
  return new SubagentError("INVALID_METADATA", `${reason}.`, cause === undefined ? {} : { cause });
}

/** For an object that fits no option of a union, the issues with its keys, which say more than the union's own. */
function insideUnion(issue: v.BaseIssue<unknown>): v.BaseIssue<unknown>[] {
  const inner = issue.type === "union" ? (issue.issues ?? []).filter(({ path }) => path) : [];
  const pathOf = ({ path = [] }: { path?: v.IssuePathItem[] }): v.IssuePathItem[] => path;
  if (inner.length === 0) return [issue];
  return inner.map((own) => ({ ...own, path: [...pathOf(issue), ...pathOf(own)] as typeof own.path }));
}

/** The keys of the object that holds the last step of the path. */
function keysAt(schema: v.GenericSchema, path: readonly v.IssuePathItem[]): string[] {
  const holder = path.slice(0, -1).reduce((outer, { key }) => entriesOf(outer)[String(key)] ?? outer, schema);
  return Object.keys(entriesOf(holder));
}
