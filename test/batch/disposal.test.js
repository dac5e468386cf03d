import { existsSync } from "node:fs";
import { expect } from "chai";
import { LOCAL } from "../../lib/batch/local-backend.ts";
import { runBatch } from "../../lib/batch/run-batch.ts";
import { findRepository } from "../../lib/git/repository.ts";
import { ApplyLog } from "../../lib/store/applies/apply-log.ts";
import { inWorld, rejection } from "../support/hooks.js";
import { embed } from "../support/library.ts";

describe("a manager that is disposed as a batch starts", () => {
  it(
    "first lets the batch settle an abandoned apply",
    inWorld(async (world) => {
      const { manager: subagents, context } = await embed(world);
      const manager = await subagents.manager();
      const parent = await subagents.parent(context.extensionContext);
      const log = new ApplyLog(manager.store, world.cwd);
      const entry = await log.begin(await findRepository(world.cwd));
      await log.update({ ...entry, owner: { ...entry.owner, isReleased: true } });

      // The store is closed after this event.
      let isPending;
      manager.once("batchEnded", () => {
        isPending = existsSync(log.pendingFile);
      });
      const disposed = Promise.withResolvers();
      const backendFor = async () => {
        setImmediate(() => disposed.resolve(subagents.dispose()));
        return LOCAL;
      };
      const refusal = rejection(runBatch(manager, parent, { entries: [] }, {}, { backendFor }).next());
      await disposed.promise;
      expect(isPending).to.equal(false);
      expect((await refusal).code).to.equal("CANCELLED");
    }),
  );
});
