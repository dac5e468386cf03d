import { plural } from "../../../shared/text/wording.ts";
import type { FileDiff } from "../types.ts";
import { command, h } from "./dom.ts";

const CLASSES: Record<string, string> = { "+": "added", "-": "removed", " ": "kept" };
/** A longer diff starts folded, so that the files after it can be seen. */
const MOST_OPEN_LINES = 400;

/** One run's changes. */
export function diffView(id: string, files: FileDiff[]): HTMLElement {
  const isCut = files.some(({ cutLines }) => cutLines > 0);
  return h("div", { className: "diff" }, ...files.map(fileView), isCut && command(`subagents diff ${id}`));
}

function fileView({ path, text, cutLines }: FileDiff): HTMLElement {
  const lines = text.split("\n").filter(Boolean);
  const open = lines.length <= MOST_OPEN_LINES;
  const cut = cutLines > 0 && `${plural(cutLines, "line")} cut`;
  return h(
    "details",
    { open },
    h(
      "summary",
      {},
      path,
      !open && ` · ${plural(lines.length, "line")} folded`,
      cut && h("b", { className: "flagged" }, ` · ${cut}`),
    ),
    h("pre", {}, ...numbered(lines)),
    cut && h("p", { className: "flagged" }, `${cut} here. The command below prints the whole diff.`),
  );
}

/** The numbers are those of the new file. */
function numbered(lines: string[]): HTMLElement[] {
  let number = 0;
  return lines.map((line) => {
    const className = CLASSES[line.charAt(0)] ?? "muted";
    const element = h("span", { className }, `${line}\n`);
    if (line.startsWith("@@ ")) number = Number(/\+(\d+)/.exec(line)?.[1]);
    if (className === "added" || className === "kept") element.dataset.line = String(number++);
    return element;
  });
}
