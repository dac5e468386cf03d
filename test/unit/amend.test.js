import { randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import * as v from "valibot";
import { RunRecord, withWarning } from "../../lib/domain/record.ts";
import { RunStore } from "../../lib/store/run-store.ts";

describe("amending a record", () => {
  it("loses none of several amendments that are made at once", async () => {
    const directory = mkdtempSync(join(tmpdir(), "amend-"));
    const store = new RunStore(directory);
    const id = randomUUID();
    const fields = { id, state: "completed", mode: "background", startedAt: 1, sequence: 0, attempts: 1, progress: {} };
    await store.folders.create(id);
    await store.saveEverywhere({ record: v.parse(RunRecord, fields) });
    const texts = ["a", "b", "c", "d"];
    await Promise.all(texts.map((text) => store.amendAll([{ id, change: (record) => withWarning(record, text) }])));
    expect((await store.find(id)).record.warnings).to.have.members(texts);
    expect(JSON.parse(readFileSync(join(directory, id, "status.json"), "utf8")).warnings).to.have.members(texts);
    await store.dispose();
    rmSync(directory, { recursive: true });
  });
});
