import { existsSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import which from "which";
import { PACKAGE } from "../support/world.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const CACHE = join(PACKAGE, ".cache");

const run = execa({ stdout: "inherit", stderr: "inherit" });

async function install(prefix, ...packages) {
  if (!which.sync("micromamba", { nothrow: true }))
    throw new Error(`Install micromamba, which these tests use to fetch ${packages[0]} from conda-forge.`);
  console.error(`Installing ${packages[0]} from conda-forge into ${prefix}`);
  rmSync(prefix, { recursive: true, force: true });
  await run`micromamba create --yes --quiet --prefix ${prefix} --override-channels --channel conda-forge ${packages}`;
}

/** The path of a llama-server: the one on PATH, or else conda-forge's. */
export async function obtainServer() {
  const prefix = join(CACHE, "llama");
  const program = which.sync("llama-server", { nothrow: true }) ?? join(prefix, "bin/llama-server");
  if (!existsSync(program)) await install(prefix, "llama.cpp=*=cpu*");
  return program;
}

/** The path of the model as GGUF. What it takes to make that file is deleted afterwards. */
export async function obtainModel() {
  const model = join(CACHE, `${MODEL.split("/")[1]}.gguf`);
  if (existsSync(model)) return model;
  const prefix = join(CACHE, "convert");
  const [python, unfinished] = [join(prefix, "bin/python"), join(prefix, "model.gguf")];
  await install(prefix, "python=3.12", "pip");
  await run`${python} -m pip install --quiet gguf==0.19.0 huggingface_hub`;
  console.error(`Converting ${MODEL} into ${model}`);
  const env = { HF_HUB_CACHE: join(prefix, "hub") };
  await run({ env })`${python} ${join(import.meta.dirname, "convert.py")} ${MODEL} ${unfinished}`;
  renameSync(unfinished, model);
  rmSync(prefix, { recursive: true });
  return model;
}
