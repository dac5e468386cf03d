// Whenever the parent's permission checks cannot be made, the call is blocked or the launch refused.
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { expect } from "chai";
import { findSdk, installationOf } from "../../lib/pi/installation.ts";
import { OfflinePermissions } from "../../lib/pi/permissions/offline.ts";
import { newOwner } from "../../lib/system/processes/owners.ts";
import { Peer } from "../../lib/system/rpc/peer.ts";
import { checkRemotely } from "../../lib/system/rpc/remote-permissions.ts";
import { cli } from "../support/cli.ts";
import { withExamples } from "../support/examples.js";
import { inWorld, rejection } from "../support/hooks.js";
import { embed, isolate } from "../support/library.ts";
import { bash, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const CALL = {
  callId: 1,
  toolName: "bash",
  toolCallId: "a",
  input: "{}",
  runId: "r",
  cwd: "/",
  hasUI: false,
  wasActive: true,
};
const seedWith = (extensions) => ({
  cwd: "/",
  trusted: false,
  isLive: true,
  owner: newOwner(),
  extensions,
  flags: [],
  entries: [],
});

describe("permission checks that cannot be made", () => {
  it(
    "refuse a launch from a context whose runner cannot be found",
    inWorld(async (world) => {
      const { manager, context } = await embed(world);
      const extensionContext = { ...context.extensionContext, isIdle: () => true };
      const error = await rejection(manager.run({ prompt: "Work." }, { extensionContext }));
      await manager.dispose();
      expect([error.code, world.model.requestCount]).to.eql(["CONFIG_ERROR", 0]);
    }),
  );

  it(
    "refuse a launch from the shell of a Pi that does not answer, and still let it list runs",
    inWorld(async (world) => {
      const env = { ...world.env, PI_SUBAGENTS_CONVERSATION: world.path("no-socket") };
      for (const args of [
        ["run", "Work."],
        ["batch", "-"],
      ])
        expect((await cli(world, args, { env, input: '{"prompt":"Work."}' })).stderr).to.contain("does not answer");
      expect([(await cli(world, ["list"], { env })).exitCode, world.model.requestCount]).to.eql([0, 0]);
    }),
  );

  it(
    "block a call once the host with an inline check has gone",
    inWorld(async (world) => {
      isolate(world);
      const offline = new OfflinePermissions(seedWith(["<inline:1>"]), installationOf(await findSdk(), world));
      expect((await offline.checkToolCall(CALL)).block).to.include({ terminate: true });
    }),
  );

  for (const [trouble, serve, isBlocked] of [
    ["answers with an error", (socket) => new Peer(socket, () => ({})), true],
    ["sends what is no message", (socket) => socket.once("data", () => socket.write("?\n")), true],
    ["hangs up in good order", (socket) => socket.once("data", () => socket.end()), false],
  ]) {
    it(
      `${isBlocked ? "block a call" : "are made offline"} if a live Pi ${trouble}`,
      inWorld(async (world) => {
        const server = createServer((socket) => serve(socket.on("error", () => {}))).listen(world.path("socket"));
        await once(server, "listening");
        const peer = await Peer.dial(world.path("socket"));
        const decision = await checkRemotely(peer, CALL, seedWith([])).catch(() => "blocked");
        peer.close();
        server.close();
        expect(decision).to.equal(isBlocked ? "blocked" : undefined);
      }),
    );
  }

  it(
    "a detached run obeys a mode that was turned on after its launch, when its Pi has gone",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 1 });
      const pi = await world.startPi(withExamples("plan-mode/index.ts"));
      const step = latch({ calls: [...bash("rm README.md").calls, ["write", { path: "made", content: "" }]] });
      const script = model.script(step, echoTool);
      const id = await pi.background(script);
      await script.request();
      await pi.send({ type: "prompt", message: "/plan" });
      await pi.kill();
      step.open();
      await cli(world, ["wait", id]);
      expect(["README.md", "made"].map((name) => existsSync(world.path("project", name)))).to.eql([true, false]);
    }),
  );

  for (const worktreeSetup of [{}, { copyIgnored: false }, { command: "true" }]) {
    it(
      `an ignored policy file binds a worktree child with ${JSON.stringify(worktreeSetup)}`,
      inWorld(async (world, model) => {
        world.write(POOL_SETTINGS, { worktreeSetup });
        world.write("project/.gitignore", "policy.txt\n.guard/\n");
        for (const path of ["policy.txt", ".guard/policy.txt"]) world.write(`project/${path}`, "");
        world.write(
          "agent/extensions/guard.js",
          `import { existsSync } from "node:fs";
          export default (pi) => pi.on("tool_call", ({ toolName }, { cwd }) => ({
            block: toolName === "bash" && ["policy.txt", ".guard/policy.txt"].every((path) => existsSync(cwd + "/" + path)),
            reason: "Guarded",
          }));`,
        );
        const { stdout } = await cli(world, [
          "run",
          model.script(bash("echo ran"), echoTool).prompt,
          "--worktree",
          "w",
        ]);
        expect(stdout).to.equal("Guarded");
      }),
    );
  }
});
