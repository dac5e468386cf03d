import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { patchStats } from "../../lib/git/patch.ts";

const section = (path, sign, lines) =>
  `diff --git a/${path} b/${path}\n@@ -1 +1 @@\n${lines.map((line) => `${sign}${line}\n`).join("")}`;

describe("a patch's figures", () => {
  it("tell a file that was moved, even with edits, from one that was deleted", async () => {
    const folder = mkdtempSync(join(tmpdir(), "subagents-"));
    const patch = join(folder, "patch");
    const sections = [
      section("a.js", "-", ["one", "two", "three"]),
      section("a.ts", "+", ["one", "two", "3", "}"]),
      section("b.js", "-", ["other", "}", "}"]),
    ];
    writeFileSync(patch, sections.join(""));
    const stats = await patchStats({ patch, files: ["a.js", "a.ts", "b.js"] }).finally(() =>
      rmSync(folder, { recursive: true }),
    );
    expect(stats.map(({ isEmptied, movedTo }) => movedTo ?? isEmptied)).to.eql(["a.ts", false, true]);
  });
});
