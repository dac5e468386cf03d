import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { withCheckoutLock } from "../../lib/git/checkout/lock.ts";

const HOLDER = join(import.meta.dirname, "../fixtures/hold-checkout-lock.js");

describe("a checkout's lock", () => {
  let gitDir;
  let holder;
  const lock = () => join(gitDir, "subagent-apply");
  const withLock = (waiting, work) => withCheckoutLock({ root: gitDir, commonDir: gitDir }, waiting, work);

  /** Resolves to the files in the lock, once another process has it. */
  async function heldElsewhere() {
    holder = spawn(process.execPath, [HOLDER, gitDir], { stdio: ["pipe", "pipe", "inherit"] });
    await once(holder.stdout, "data");
    return readdirSync(lock());
  }

  beforeEach(() => {
    gitDir = mkdtempSync(join(tmpdir(), "subagents-"));
  });
  afterEach(() => {
    holder?.kill();
    rmSync(gitDir, { recursive: true, maxRetries: 5 });
  });

  for (const [what, end] of [
    ["lets go", () => holder.stdin.end()],
    ["is killed", () => holder.kill("SIGKILL")],
  ]) {
    it(`passes on only when the process that has it ${what}`, async () => {
      const holders = await heldElsewhere();
      const seenWhileWaiting = [];
      const onWait = () => {
        seenWhileWaiting.push(readdirSync(lock()));
        end();
      };
      const own = await withLock({ onWait }, async () => readdirSync(lock()));
      expect(seenWhileWaiting).to.eql([holders]);
      expect(own).to.have.length(1).and.not.eql(holders);
      expect(readdirSync(gitDir)).to.eql([]);
    });
  }

  it("stays with its holder when a waiting process gives up", async () => {
    const holders = await heldElsewhere();
    const giveUp = new AbortController();
    const waiting = { signal: giveUp.signal, onWait: () => giveUp.abort() };
    const outcome = await withLock(waiting, async () => "taken").catch((error) => error.name);
    expect(outcome).to.equal("AbortError");
    expect(readdirSync(gitDir)).to.eql(["subagent-apply"]);
    expect(readdirSync(lock())).to.eql(holders);
  });

  it("is free if a crash left it with an empty file", async () => {
    mkdirSync(lock());
    writeFileSync(join(lock(), "token"), "");
    expect(await withLock({}, async () => readdirSync(lock()))).to.not.include("token");
    expect(readdirSync(gitDir)).to.eql([]);
  });
});
