// One-line edits in compiled projects, as a batch and as a shell loop in the checkout. It counts the compilations.
import { execa } from "execa";
import { coldCli, jsonLines } from "../test/support/cli.ts";
import { bash } from "../test/support/steps.ts";
import { World } from "../test/support/world.ts";
import { printTable, rounded, timed } from "./support/figures.ts";

const UNITS = 12;
const CONCURRENCY = 2;
const units = Array.from({ length: UNITS }, (_, n) => `unit${n}`);

interface Project {
  /** Writes a project whose build adds a line to `log` for each unit that it compiles. */
  write(world: World, log: string): void;
  verify(log: string): string;
  sourceOf(unit: string): string;
}

const PROJECTS: Record<string, Project> = {
  make: {
    write(world, log) {
      for (const unit of units) world.write(`project/${unit}.c`, `int ${unit};\n`);
      const rule = `%.o: %.c\n\tcc -O2 -c $<\n\techo Compiling >> ${log}\n`;
      world.write("project/Makefile", `all: ${units.map((unit) => `${unit}.o`).join(" ")}\n${rule}`);
    },
    verify: () => "make -s",
    sourceOf: (unit) => `${unit}.c`,
  },
  Cargo: {
    write(world) {
      world.env.RUSTUP_HOME = process.env.RUSTUP_HOME ?? `${process.env.HOME}/.rustup`;
      world.write("project/Cargo.toml", '[workspace]\nmembers = ["unit*"]\nresolver = "2"\n');
      for (const unit of units) {
        world.write(`project/${unit}/Cargo.toml`, `[package]\nname = "${unit}"\nversion = "1.0.0"\n`);
        world.write(`project/${unit}/src/lib.rs`, "pub const TOTAL: u8 = 3;\n");
      }
    },
    verify: (log) => `cargo build --offline 2>> ${log}`,
    sourceOf: (unit) => `${unit}/src/lib.rs`,
  },
};

const rows = [["", "Batch: compilations", "Batch: seconds", "Loop: compilations", "Loop: seconds"]];
for (const [name, project] of Object.entries(PROJECTS)) {
  const world = await World.create();
  const verify = project.verify(world.path("log"));
  const sh = (command: string): Promise<unknown> => execa("sh", ["-ec", command], { cwd: world.cwd, env: world.env });
  const measure = async (work: () => Promise<unknown>): Promise<string[]> => {
    world.write("log", "");
    const seconds = (await timed(work)) / 1000;
    return [`${world.read("log").split("Compiling").length - 1}`, `${rounded(seconds)}`];
  };
  project.write(world, world.path("log"));
  world.write("project/.gitignore", "*.o\ntarget/\n");
  await sh(verify);
  world.commit();
  const edits = units.map((unit) => `echo '// Edited.' >> ${project.sourceOf(unit)}`);
  const batch = await measure(async () => {
    const input = jsonLines(edits.map((edit) => ({ prompt: world.model.script(bash(edit), "done").prompt })));
    const flags = ["--worktree", "edit", "--verify", verify, "--concurrency", `${CONCURRENCY}`];
    const { exitCode, stderr } = await coldCli(world, ["batch", "-", ...flags], { input });
    if (exitCode !== 0) throw new Error(stderr);
  });
  const loop = await measure(() => sh(edits.map((edit) => `${edit}; ${verify}`).join("\n")));
  rows.push([name, ...batch, ...loop]);
  await world.close();
}
printTable(`${UNITS} edits to ${UNITS} units, ${CONCURRENCY} at once in the batch. The loop runs no agent.`, rows);
