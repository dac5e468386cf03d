import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import * as fc from "fast-check";
import * as v from "valibot";
import { RunStatus } from "../../lib/domain/record.ts";
import { staticView } from "../../lib/frontends/ui/layout.ts";
import { Pager } from "../../lib/frontends/ui/screens/pager.ts";
import { Picker } from "../../lib/frontends/ui/screens/picker.ts";
import { detailBlocks } from "../../lib/frontends/ui/views/detail.ts";
import { messageBlocks } from "../../lib/frontends/ui/views/messages.ts";
import { callRow, followUpRows, resultRow } from "../../lib/frontends/ui/views/tool-rows.ts";
import { widgetLines } from "../../lib/frontends/ui/views/widget.ts";
import { findSdk, findTui } from "../../lib/pi/installation.ts";

const PIECES = [
  "word ",
  "漢字かな",
  "👩‍💻",
  "🇳🇴",
  "é́",
  "\t",
  "\n",
  "\r\n",
  "\x1b[5m",
  "\x1b[2J",
  "\x1b]0;title\x07",
  "\x1b_Gi=1\x1b\\",
  "\x1b",
  "\x9b2J",
  "\0",
  "\ud83d",
  "\u202e",
  "x".repeat(50),
];
const text = fc.array(fc.constantFrom(...PIECES), { minLength: 1, maxLength: 10 }).map((pieces) => pieces.join(""));
/** The theme's colours and weights, the reset after a cut, and the input's cursor. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it finds escape sequences
const OUR_STYLES = /\x1b\[(0|1|2|7|22|27|39|3\d|9\d|38;[\d;]+)m|\x1b_pi:[^\x07]*\x07/g;

function runOf(fields = {}, progress = {}) {
  return v.parse(RunStatus, {
    id: crypto.randomUUID(),
    state: "running",
    mode: "background",
    startedAt: Date.now(),
    attempts: 1,
    progress,
    ...fields,
  });
}

describe("the views", () => {
  let stage;
  before(async () => {
    const [sdk, tui] = [await findSdk(), await findTui()];
    sdk.initTheme("dark");
    const theme = globalThis[Symbol.for("@earendil-works/pi-coding-agent:theme")];
    stage = { tui, theme, keys: tui.getKeybindings(), rows: () => 60, redraw() {} };
  });
  const shown = (lines) => lines.join("\n").replace(OUR_STYLES, "");

  it("fit every width from 1 to 200, and pass on no escape or control character", async () => {
    const property = fc.asyncProperty(
      text,
      text,
      fc.constantFrom("running", "completed", "failed"),
      async (a, b, state) => {
        const progress = {
          activity: { kind: "tool", text: a },
          toolCalls: [{ id: a, name: b, state: "running" }],
          state: { tools: [a] },
        };
        const fields = {
          state,
          label: a,
          role: b,
          error: { code: a, message: b },
          partial: a,
          warnings: [b],
          changes: { branch: a, patch: b, files: [a] },
        };
        const run = { ...runOf(fields, progress), value: { [a]: b }, prompt: b };
        const content = [
          { type: "text", text: a },
          { type: "thinking", thinking: b },
          { type: "toolCall", name: a, arguments: { b } },
        ];
        const transcript = ["user", "assistant", "toolResult"].flatMap((role) =>
          messageBlocks({ role, content, errorMessage: b }),
        );
        const rows = [false, true].flatMap((expanded) => {
          const options = { theme: stage.theme, expanded, expandHint: "ctrl+o to expand" };
          const calls = ["run", "steer"].flatMap((verb) =>
            callRow(verb, { prompt: a, label: b, id: a, role: b, [a]: [b] }, options),
          );
          return [
            ...calls,
            ...resultRow(run, options),
            ...resultRow([run], options),
            ...followUpRows([{ id: a, state, name: a, detail: a, text: b }], options),
          ];
        });
        const screens = [
          new Picker(
            stage,
            async () => [run],
            { showsAll: false, filter: "" },
            () => {},
          ),
          ...[detailBlocks(stage, run), transcript].map(
            (blocks) => new Pager(stage, { title: a, read: async () => blocks }, () => {}),
          ),
        ];
        await nextTurn();
        const views = [...screens, staticView(stage, rows, 1), { render: (width) => widgetLines(stage, [run], width) }];
        for (let width = 1; width <= 200; width++) {
          for (const line of views.flatMap((view) => view.render(width))) {
            if (stage.tui.visibleWidth(line) > width || /[\p{Cc}\p{Cs}\u202e]/u.test(shown([line])))
              expect.fail(`${width}: ${JSON.stringify(line)}`);
          }
        }
        for (const screen of screens) screen.dispose();
      },
    );
    await fc.assert(property, { seed: 9, numRuns: 12, endOnFailure: true });
  });

  it("bound the widget, and put first the runs that need the user", () => {
    const stalled = runOf({ label: "slow" }, { lastEventAt: Date.now() - 12 * 60_000 });
    const waiting = runOf(
      { label: "asker" },
      { lastEventAt: 0, activity: { kind: "waiting", text: "waiting for the user" } },
    );
    const lines = widgetLines(stage, [...Array.from({ length: 14 }, () => runOf()), stalled, waiting], 100);
    expect(lines).to.have.length(10);
    expect(shown(lines)).to.match(
      /Subagents \(16 running\).*\n ! slow +stalled\? 12m.*\n ! asker +waiting for the user[\s\S]*… 8 more$/,
    );
  });

  it("total the list's cost once, mark a flagged run, and show a reason whole at 80 columns", async () => {
    const reason = "The verify command, npm test -- --coverage, exited with code 1, with 2 of 2 verifyRounds used.";
    const parent = { ...runOf({ label: "above", state: "failed" }), cost: 3, reason };
    const child = { ...runOf({ label: "below", parent: parent.id }), cost: 1 };
    const flagged = { ...runOf({ label: "edit" }), cost: 2, unapplied: 1, flagged: 1 };
    const picker = new Picker(
      stage,
      async () => [parent, child, flagged],
      { showsAll: false, filter: "" },
      () => {},
    );
    await nextTurn();
    picker.dispose();
    expect(shown(picker.render(80)).replace(/\s+/g, " "))
      .to.contain("$5.00 in all")
      .and.contain("± ⚑ edit")
      .and.contain(reason);
  });

  it("keep the picker's selection on its run when the rows reorder", async () => {
    const runs = ["a", "b", "c"].map((label) => runOf({ label }));
    let picked;
    const source = async (showsAll) => (showsAll ? [runOf(), ...runs.toReversed()] : runs);
    const picker = new Picker(stage, source, { showsAll: false, filter: "" }, (result) => {
      picked = result;
    });
    for (const key of ["\x1b[B", "\t", "\r"]) {
      await nextTurn();
      picker.handleInput(key);
    }
    picker.dispose();
    expect(shown(picker.render(80))).to.contain("all runs · 3/4");
    expect(picked).to.eql({ id: runs[1].id });
  });
});
