import { appendFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { followTranscript } from "../../lib/frontends/ui/sources/live-transcript.ts";

describe("a transcript that is followed", () => {
  it("keeps what it has read, until another attempt begins", async () => {
    const folder = mkdtempSync(join(tmpdir(), "transcript-"));
    const run = { state: "running" };
    const read = followTranscript({ describe: async () => run }, "id", () => {});
    const shownAfter = async (file, content) => {
      run.transcriptPath = join(folder, file);
      appendFileSync(run.transcriptPath, `${JSON.stringify({ message: { role: "user", content } })}\n`);
      return (await read()).flatMap(({ text }) => text ?? []);
    };
    try {
      expect(await shownAfter("first", "a")).to.eql(["a"]);
      expect(await shownAfter("first", "b")).to.eql(["a", "b"]);
      expect(await shownAfter("second", "c")).to.eql(["c"]);
    } finally {
      rmSync(folder, { recursive: true });
    }
  });
});
