import { readdirSync } from "node:fs";
import { expect } from "chai";
import { execa } from "execa";
import { cli, jsonLines } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { bash, inOrder, never } from "../../support/steps.ts";
import { installCommand } from "../../support/warm-shell.js";
import { batchOf, reportOf, resultsOf } from "./setting.js";

/** Runs a command in a shell, far from the project. */
async function paste(world, command, input = "") {
  const { exitCode, all } = await execa("sh", ["-c", command], {
    cwd: world.path("bin"),
    env: world.env,
    extendEnv: false,
    input,
    all: true,
    reject: false,
  });
  return { exitCode, said: `${command}\n${all}` };
}

const commandsIn = (text) => [...text.matchAll(/Next: (.*)/g)].map(([, command]) => command);

/** A test with a world of its own, in whose shell `subagents` works. */
const withCommand = (body) =>
  inWorld(async (world, model) => {
    await installCommand(world);
    await body(world, model);
  });

describe("a report's commands", () => {
  it(
    "run as they are pasted, and each finishes its whole group",
    withCommand(async (world, model) => {
      const mended = (name) => [
        bash(`echo "${name}.js:1:2: E501 too long" > problem`),
        "done",
        bash(`mv problem ${name}`),
        "done",
      ];
      let heard;
      const tasks = {
        cart: mended("cart"),
        till: mended("till"),
        "-odd key's": [inOrder({ status: 400, text: "Refused" }, "done")],
        asks: [
          "NEEDS_INPUT: Which one?",
          ({ users }) => {
            heard = users.at(-1);
            return "done";
          },
        ],
        fine: ["done"],
      };
      await batchOf(world, tasks, { worktree: "work" })(
        "--verify",
        "! cat problem 2>/dev/null",
        "--verify-rounds",
        "0",
        "--concurrency",
        "2",
      );
      const commands = commandsIn((await cli(world, ["report", "../out.jsonl"])).stdout);
      expect(commands).to.have.length(3);
      const before = model.requestCount;
      for (const command of commands) {
        const { exitCode, said } = await paste(world, command, "The blue one\n");
        expect(exitCode, said).to.equal(0);
      }
      expect((await reportOf(world)).totals).to.include({ completed: 5, failed: 0 });
      expect(model.requestCount - before).to.equal(6);
      expect(heard).to.contain("The blue one");

      const [, apply] = /To take them: (.*)/.exec((await cli(world, ["report", "../out.jsonl"])).stdout);
      const { said } = await paste(world, apply);
      expect(readdirSync(world.cwd), said).to.include.members(["cart", "till"]);
    }),
  );

  it(
    "repeat a piped sample with a longer limit, and pay for no other task",
    withCommand(async (world, model) => {
      let isSlow = true;
      model.fallback = () => (isSlow ? never() : "done");
      const flags = ["--lines", "--prompt", "It's\n\t{{line}} \\n $HOME", "--timeout-ms", "500", "--sample", "2"];
      const { stderr } = await cli(world, ["batch", "-", "--out", "../out.jsonl", ...flags], { input: "a\nb\nc\nd\n" });
      const [{ next }] = (await reportOf(world)).failures;
      expect(commandsIn(stderr)).to.eql([next]);

      isSlow = false;
      const prompts = [];
      model.fallback = ({ users }) => {
        prompts.push(users[0]);
        return "done";
      };
      const { exitCode, said } = await paste(world, next);
      expect(exitCode, said).to.equal(0);
      expect(prompts).to.have.length(2);
      expect(prompts[0]).to.match(/It's\n\t\w \\n \$HOME/);

      await cli(world, ["batch", "-", "--out", "../out.jsonl", ...flags.slice(0, 3)], { input: "a\nb\nc\nd\n" });
      expect(prompts).to.have.length(4);
      expect(readdirSync(world.path("agent/subagents/inputs"))).to.eql([]);
    }),
  );

  it(
    "raise a cap to what the rest needs",
    withCommand(async (world) => {
      const tasks = Array.from({ length: 4 }, () => [{ text: "done", usage: { input: 100_000, output: 0 } }]);
      await batchOf(world, { ...tasks })("--max-cost", "0.15", "--concurrency", "1");
      const { exitCode, said } = await paste(world, (await reportOf(world)).failures[0].next);
      expect(exitCode, said).to.equal(0);
      expect(resultsOf(world).map(({ state }) => state)).to.eql(Array(4).fill("completed"));
    }),
  );
});

describe("a report's cost", () => {
  it(
    "is what the batch said after Ctrl-C",
    inWorld(async (world, model) => {
      const stuck = model.script({ ...bash("true"), usage: { input: 30_000, output: 0 } }, never);
      world.write("tasks.jsonl", jsonLines([{ prompt: model.script("done").prompt }, { prompt: stuck.prompt }]));
      const batch = cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--concurrency", "1"]);
      await stuck.request(1);
      batch.kill("SIGINT");
      const [, said] = /for (?:about )?(\$[\d.]+\d)/.exec((await batch).stderr);
      const { stdout } = await cli(world, ["report", "../out.jsonl"]);
      expect(stdout).to.contain(
        `The ${said} is $0.0001 for the tasks, and $0.0300 for runs that were replaced or interrupted`,
      );
    }),
  );
});
