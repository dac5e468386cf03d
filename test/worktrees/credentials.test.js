import { readFileSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash, never } from "../support/steps.ts";

describe("a credential in the work of a Pi that was killed", () => {
  it(
    "is held back by a later command that does not have the key",
    inWorld(async (world, model) => {
      const key = "sk-killed-Hq27LmPw04XcVb72NhTs";
      world.env.GROQ_API_KEY = key;
      const pi = await world.startPi();
      const script = model.script(bash("echo $GROQ_API_KEY | tee debug.txt"), never);
      const id = await pi.background(script, { worktree: "work" });
      await script.request(1);
      await pi.kill();
      delete world.env.GROQ_API_KEY;

      const { changes, transcriptPath } = JSON.parse((await cli(world, ["show", id, "--json"])).stdout);
      expect(changes.credentialIn).to.eql(["debug.txt"]);
      for (const file of [changes.patch, transcriptPath])
        expect(readFileSync(file, "utf8")).to.contain("*".repeat(key.length)).and.not.contain(key);
      expect(world.git("log", "--branches", "-p")).to.not.contain(key);
    }),
  );
});
