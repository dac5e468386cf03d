// Finds the line of an error that says what went wrong, and what of it is the same for every task with that cause.
import { normalizeFailure } from "../../shared/text/output.ts";
import { oneLine, plain } from "../../shared/text/plain.ts";
import { clip } from "../../shared/text/wording.ts";
import type { TaskFacts } from "./types.ts";

const LINE_LIMIT = 300;
// These cut the details out of the messages in `endings.ts`, since a line of results has only the message.
const BEFORE_OUTPUT = / Its output ended:\n| Each call failed with: /;
const BEFORE_OUTSIDE_FILES = /^.*\nOutside it:\n/s;
const VERIFY_ENDING = /^The verify command, .*?, ((?:exited|could not|took) .*?), with \d+ of \d+ verifyRounds/s;

/** Stack frames, passing tests, counts, timings, quoted source, and what package managers add. */
const NOISE = [
  /^(at |File "|Traceback |throw |raise |Node\.js v|ok \d|[✓✔√]|PASS\b|# Subtest|[>$] |>?\s*\d+ +[|│])/,
  /^(npm (error|ERR!|warn)|error Command failed|info Visit|ELIFECYCLE|make(\[\d+\])?: |failureType:)/,
  /^\W*(tests?|test (suites|files)|suites|pass|fail|cancelled|skipped|todo|duration(_ms)?|time|snapshots)\b:? +\d/i,
  /^\W*((found|ran|checked) )?\d+ (problems?|errors?|warnings?|passing|failing|passed|failed|tests?|files?)\b/i,
  /^\W*((done|finished|completed) in|took|elapsed|real|user|sys)\W+\d/i,
  /^\P{L}*$/u,
];
/** The most telling kind of line first. */
const TELLING = [
  /(Error|Exception)( \[\w+\])?: \S|\berror( TS\d+|\[\w+\]):|\d+:\d+:? +error\b/,
  /\b(error|fatal|panic):(?! *(\|-?|'test failed')?$)|\.\w+[:(]\d+\S* +\S/i,
  /\b(cannot|could not|not found|no such|denied|missing|(un)?expected|invalid)\b/i,
  /\b(error|fail(ed|ure|s)?|not ok|warning)\b|[✖✗×]/i,
];

/** Where ESLint, tsc, rustc, Ruff and Pylint, Biome, and mypy name the rule that a line breaks. */
const RULES = [
  /^\d+:\d+ (?:error|warning) .* ([\w@]+[/-][\w/-]+|eqeqeq|semi|quotes|curly|camelcase|indent)$/,
  /\berror (TS\d+):/,
  /^error\[(\w+)\]/,
  /:\d+:\d+: ([A-Z]+\d{3,4})\b/,
  /:\d+:\d+ (lint\/[\w/]+)/,
  /:\d+: error: .* \[([a-z-]+)\]$/,
];
const HTTP_STATUS = /(?:^|HTTP(?:\/[\d.]+)? |status(?: code)?:? |API error \(|"code\\?": ?)([45]\d\d)\b/i;
/** A request's ID or a UUID, parts of which may by chance have no digit. */
const ID = /\b(req|msg|call|resp|chatcmpl|toolu)[_-][\w-]+|\b[\da-f]{8}-[\da-f-]{27}\b/gi;
/** A path or a file's name. One in quotes is what the error is about, as with a missing package, unless it is absolute. */
const PATH = /(?<!\S)(['"]\/|[^\s'"]*(\/|\w\.[a-z]{1,4}\b))\S*/g;

interface Failure {
  error: NonNullable<TaskFacts["error"]>;
  cause?: string;
  /** It has more of the command's output than the message does. */
  verifyOutput?: string;
}

export function reasonOf(failure: Failure): string {
  return clip(oneLine(wholeReasonOf(failure)), LINE_LIMIT);
}

/** What tasks that failed for the same reason have in common. */
export function generalReasonOf({ reason = "", cause, label, files, error }: TaskFacts): string {
  // The files outside the scope differ from task to task, and the cause says the rest.
  if (cause === "scope") return "";
  const rule = RULES.map((pattern) => pattern.exec(reason)?.[1]).find(Boolean);
  if (rule) return rule;
  const [, status = ""] = HTTP_STATUS.exec(reason) ?? [];
  const ownNames = [label, ...files.slice(0, 20).map(({ path }) => path)].filter((name) => /\w[./]\w/.test(name));
  const unnamed = ownNames.reduce((text, name) => text.replaceAll(name, "0"), reason);
  const general = error?.code === "NEEDS_INPUT" ? unnamed : unnamed.replace(PATH, "0");
  return `${status} ${normalizeFailure(general.replace(ID, "0"))}`;
}

function wholeReasonOf({ error: { code, message }, cause, verifyOutput }: Failure): string {
  if (code === "NEEDS_INPUT") return message;
  if (cause === "scope") return message.replace(BEFORE_OUTSIDE_FILES, "It changed files outside its scope: ");
  const [, output] = message.split(BEFORE_OUTPUT);
  if (code === "VERIFY_FAILED") return verifyReasonOf(message, verifyOutput ?? output ?? "");
  const printed = output ?? (code === "WORKTREE_FAILED" ? message : "");
  return tellingLine(printed) ?? message;
}

function verifyReasonOf(message: string, output: string): string {
  const [, ending] = VERIFY_ENDING.exec(message) ?? [];
  // The last output of a command that was cut off does not say why.
  const line = ending?.startsWith("took") ? undefined : tellingLine(output);
  return line ?? (ending ? `The verify command ${ending}.` : message);
}

function tellingLine(output: string): string | undefined {
  const lines = plain(output)
    .split("\n")
    .map((line) => line.trim().slice(0, 2 * LINE_LIMIT))
    .filter((line) => !NOISE.some((pattern) => pattern.test(line)));
  const telling = TELLING.map((pattern) => lines.find((line) => pattern.test(line))).find(Boolean);
  // TAP puts a program's own output in comments.
  return (telling ?? lines.at(-1))?.replace(/^# /, "");
}
