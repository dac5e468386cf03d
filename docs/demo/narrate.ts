import { styleText } from "node:util";
import type { RunDetail } from "../../lib/index.ts";

const COLOURS = { running: "cyan", completed: "green", failed: "red", stopped: "yellow" } as const;

export function heading(text: string): void {
  console.log(`\n${styleText("bold", text)}`);
}

export function note(text: string): void {
  console.log(`  ${styleText("dim", text)}`);
}

export function lineOf({ label = "", state, progress, value, error }: RunDetail): string {
  const said = value ?? (error && `${error.code}: ${error.message}`) ?? progress.activity?.text ?? "…";
  const tokens = `${progress.accounting.input + progress.accounting.output} tokens`;
  return `  ${label.padEnd(16)} ${styleText(COLOURS[state], state.padEnd(9))} ${styleText("dim", tokens.padStart(10))}  ${said}`;
}
