import { mkdirSync, mkdtempSync, promises, rmSync, writeFileSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { withCheckoutLock } from "../../../lib/git/checkout/lock.ts";
import { newOwner } from "../../../lib/system/processes/owners.ts";

describe("a checkout's lock", () => {
  const { readFile } = promises;
  let root;
  let holder;
  beforeEach(() => {
    root = mkdtempSync(join(tmpdir(), "lock-"));
    mkdirSync(join(root, "subagent-apply"));
    holder = join(root, "subagent-apply", "holder");
  });
  afterEach(() => {
    promises.readFile = readFile;
    syncBuiltinESMExports();
    rmSync(root, { recursive: true });
  });

  /** Gives up after it has looked at the holder twice. */
  function tryToLock() {
    const waiting = new AbortController();
    const control = { signal: waiting.signal, onWait: () => waiting.abort("still held") };
    return withCheckoutLock({ root, commonDir: root }, control, async () => "taken").catch((reason) => reason);
  }

  for (const code of ["EMFILE", "EACCES"]) {
    it(`stays with a live holder whose file gives ${code}`, async () => {
      writeFileSync(holder, JSON.stringify(newOwner()));
      promises.readFile = (path, ...rest) =>
        path === holder ? Promise.reject(Object.assign(new Error(code), { code })) : readFile(path, ...rest);
      syncBuiltinESMExports();
      expect(await tryToLock()).to.equal("still held");
    });
  }

  it("is taken from a holder whose file a power cut has emptied", async () => {
    writeFileSync(holder, "");
    expect(await tryToLock()).to.equal("taken");
  });
});
