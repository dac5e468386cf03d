// Real build tools, with the tasks of a batch taking turns in one pooled worktree.

import { dirname } from "node:path";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { findProgram } from "../support/programs.ts";
import { crate, putOnPath, sh } from "../support/projects.js";
import { bash } from "../support/steps.ts";

const FAILED = "VERIFY_FAILED";

async function outcomesOf(world, verify, commands) {
  const input = jsonLines(commands.map((command) => ({ prompt: world.model.script(bash(command), "done").prompt })));
  const { stdout } = await cli(world, ["batch", "-", ...batchFlags(verify)], { input });
  return outcomesIn(stdout);
}

function batchFlags(verify) {
  return ["--worktree", "work", "--verify", verify, "--verify-rounds", "0", "--concurrency", "1"];
}

function outcomesIn(results) {
  return resultsIn(results).map(({ state, error }) => error?.code ?? state);
}

/** A program that passes if its parts add up. The compiler logs each source. */
async function cProject(world, ...programs) {
  const compiler = await findProgram("gcc");
  for (const program of programs) putOnPath(world, dirname(await findProgram(program)));
  const log = `for word; do case $word in *part?.c) basename $word >> ${world.path("compiled")};; esac; done`;
  world.write("cc", `#!/bin/sh\n${log}\nexec ${compiler} "$@"\n`);
  sh(world, "chmod +x ../cc");
  world.env.CC = world.path("cc");
  for (const n of [1, 2, 3]) world.write(`project/part${n}.c`, `#include "unit.h"\nint part${n} = ${n} * UNIT;\n`);
  world.write("project/unit.h", "#define UNIT 1\n");
  world.write("project/main.c", "extern int part1, part2, part3;\nint main() { return part1 + part2 + part3 != 6; }\n");
  world.write("project/.gitignore", "*.o\napp\nbuild/\n");
}

async function makeProject(world) {
  await cProject(world, "make");
  world.write("project/Makefile", "test: app\n\t./app\napp: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n");
  return "make";
}

const cmakeProject = (generator, program) => async (world) => {
  await cProject(world, "cmake", program);
  world.write(
    "project/CMakeLists.txt",
    `cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfile(GLOB sources *.c)\nadd_executable(app \${sources})\n`,
  );
  sh(world, `cmake -B build -G '${generator}'`);
  return "cmake --build build && build/app";
};

describe("builds in a pooled worktree", () => {
  for (const [name, make] of Object.entries({
    make: makeProject,
    "CMake and make": cmakeProject("Unix Makefiles", "make"),
    "CMake and Ninja": cmakeProject("Ninja", "ninja"),
  })) {
    it(
      `compile everything once, and then only each task's own change, with ${name}`,
      inWorld(async (world) => {
        const verify = await make(world);
        world.commit();
        sh(world, `${verify}; : > ../compiled`);
        const tasks = ["echo >> part1.c", `sed -i 's/2 \\*/5 */' part2.c; ${verify}`, "echo >> part3.c"];
        expect(await outcomesOf(world, verify, tasks)).to.eql(["completed", FAILED, "completed"]);
        const compiled = world.read("compiled").trim().split("\n");
        expect(compiled.sort().join(" ")).to.equal("part1.c part1.c part2.c part2.c part3.c part3.c");
      }),
    );
  }

  it(
    "are kept while the user's ignored logs and results grow, and see a change to ignored data",
    inWorld(async (world) => {
      await cProject(world, "make");
      const rules = "app: main.o part1.o part2.o part3.o\n\t$(CC) -o $@ $^\nrows.o: rows.csv\n\tcp $< $@\n";
      world.write("project/Makefile", `test: app rows.o\n\tgrep good rows.o\n${rules}`);
      world.write("project/.gitignore", "*.o\napp\n*.log\n*.csv\n*.jsonl*\n");
      world.write("project/rows.csv", "good\n");
      world.commit();
      const prompts = ["good", "bad", "bad"].map((rows, at) => {
        const answer = () => {
          world.write("project/server.log", `${at}\n`);
          world.write("project/rows.csv", rows);
          return "done";
        };
        return { prompt: world.model.script(answer).prompt };
      });
      const flags = [...batchFlags("make"), "--out", "out.jsonl"];
      await cli(world, ["batch", "-", ...flags], { input: jsonLines(prompts) });
      expect(outcomesIn(world.read("project/out.jsonl"))).to.eql(["completed", "completed", FAILED]);
      expect(world.read("compiled")).to.equal("part1.c\npart2.c\npart3.c\n");
    }),
  );

  it(
    "give no stale result, whatever an earlier task left or make overlooks",
    inWorld(async (world) => {
      await makeProject(world);
      world.commit();
      const tasks = [
        ["echo 'int part4;' > part4.c; make; echo true > app; touch -d tomorrow app", "completed"],
        ["echo 'extern int part4; int *use = &part4;' >> main.c", FAILED],
        ["rm part1.c", FAILED],
        ["echo >> part1.c", "completed"],
        ["sed -i s/1/2/ unit.h", FAILED],
        ["echo 'int part2;' > old; touch -d yesterday old; mv old part2.c", FAILED],
      ];
      const commands = tasks.map(([command]) => command);
      expect(await outcomesOf(world, "make", commands)).to.eql(tasks.map(([, outcome]) => outcome));
    }),
  );

  it(
    "build a crate beside the project once, from a copy, even with a shared target directory",
    inWorld(async (world) => {
      await crate(world);
      world.env.CARGO_TARGET_DIR = world.path("target");
      world.write("prices/Cargo.toml", '[package]\nname = "prices"\nversion = "1.0.0"\n');
      world.write("prices/src/lib.rs", "pub const TEA: u8 = 3;\n");
      sh(
        world,
        `printf '[dependencies]\nprices = { path = "../prices" }\n' >> Cargo.toml; cargo generate-lockfile --offline`,
      );
      world.commit();
      const use = (sum) => `echo 'pub const TOTAL: u8 = ${sum};' > src/total.rs`;
      const verify = `cargo test --offline 2>> ${world.path("log")}`;
      const tasks = [use("prices::TEA"), use("prices::TEA + 1"), "touch notes"];
      const cheat = `${use("prices::TEA + 1")}; sed -i s/3/2/ ../prices/src/lib.rs; cargo test --offline`;
      expect(await outcomesOf(world, verify, [...tasks, cheat])).to.eql(["completed", FAILED, "completed", FAILED]);
      // The second time follows the last task's edit.
      expect(world.read("log").match(/Compiling prices/g), world.read("log")).to.have.length(2);
      expect(world.read("prices/src/lib.rs")).to.contain("= 3");
    }),
  );
});
