import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import { resultsIn } from "./support/cli.ts";
import { inWorld } from "./support/hooks.js";
import { findProgram, withBubblewrap } from "./support/programs.ts";
import { crate, putOnPath, pythonPackage, sh, workspace } from "./support/projects.js";
import { bash, call } from "./support/steps.ts";
import { installCommand } from "./support/warm-shell.js";
import { PACKAGE, SETTINGS } from "./support/world.ts";

const PAGES = globSync(["*.md", "docs/*.md"], { cwd: PACKAGE });
const textOf = (page) => readFileSync(resolve(PACKAGE, page), "utf8");
const examplesOf = (page) => [...textOf(page).matchAll(/^```sh\n(.*?)```/gms)].map(([, script]) => script);

/** Edits the file that the task names, if the run has a worktree. */
function playModel({ users, tools, turn }) {
  const task = users.join("\n");
  if (tools.includes("workflow_result"))
    return call("workflow_result", { faults: task.includes("cart") ? ["rounding"] : [] });
  const file = /\b(src|packages)\/[\w/]+\.(js|py|rs)/.exec(task)?.[0];
  if (turn > 0 || !file || !task.includes("You work in")) return "Done.";
  return bash(`echo '${file.endsWith(".py") ? "#" : "//"} edited' >> ${file}`);
}

function shop(world) {
  for (const name of ["cart", "stock", "tax"]) world.write(`project/src/${name}.js`, "// old\n");
  world.write("project/package.json", { scripts: { test: "grep -q old src/cart.js", lint: "grep -q edited" } });
}

async function everyLanguage(world) {
  workspace(world, "*");
  await Promise.all([pythonPackage(world), crate(world)]);
  putOnPath(world, dirname(await findProgram("uv")));
  world.write("project/.gitignore", "node_modules/\n.venv/\n__pycache__/\ntarget/\n");
  world.env.UV_OFFLINE = "1";
  sh(world, "npm install --offline --no-audit && uv sync && cargo test");
}

const edited = (world, branch) =>
  world
    .git("diff", "--name-only", ...(branch ? [`main..${branch}`] : []))
    .split("\n")
    .filter(Boolean).length;

/** What each page's examples must have done, beyond succeeding. */
const OUTCOMES = {
  "README.md": (world) => expect(edited(world, "fix-lint")).to.equal(3),
  "docs/getting-started.md": (world, output) => {
    expect(output).to.contain("+// edited");
    expect(edited(world)).to.equal(0);
  },
  "docs/batches.md": (world) => {
    expect([edited(world, "fix-lint"), edited(world)]).to.eql([3, 0]);
    expect(world.read("fixes.csv")).to.match(/rounding.*completed/);
    expect(resultsIn(world.read("notes.jsonl"))).to.have.length(1);
  },
  "docs/merging.md": (world) => expect([edited(world, "add-types"), edited(world)]).to.eql([3, 0]),
  "docs/reports.md": (world, output) => {
    expect(output).to.contain("(chosen)");
    expect(existsSync(world.path("types.html"))).to.equal(true);
  },
  "docs/recipes.md": (world) =>
    expect([edited(world, "add-types"), existsSync(world.path("report.html"))]).to.eql([1, true]),
};

describe("the manual", () => {
  for (const page of PAGES.filter((page) => examplesOf(page).length > 0)) {
    it(
      `has examples that work as they are written, in ${page}`,
      inWorld(async (world, model) => {
        await (page.endsWith("recipes.md") ? everyLanguage : shop)(world);
        world.commit();
        world.write(".gitconfig", "[user]\nname = Reader\nemail = reader@example.invalid\n");
        await withBubblewrap(world);
        model.fallback = playModel;
        world.write(SETTINGS, { modelAliases: { sonnet: "mock/main", haiku: "mock/cheap" } });
        await installCommand(world, { isCold: page === "docs/getting-started.md" });
        const options = {
          cwd: world.cwd,
          env: { ...world.env, npm_config_update_notifier: "false" },
          extendEnv: false,
        };
        const script = examplesOf(page).join("\n");
        const { all, exitCode } = await execa("sh", ["-ec", script], {
          ...options,
          all: true,
          input: "",
          reject: false,
        });
        expect(exitCode, all).to.equal(0);
        OUTCOMES[page]?.(world, all);
      }),
    );
  }

  it("has no broken link", () => {
    const anchorsOf = (page) =>
      [...textOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
        title
          .toLowerCase()
          .replace(/[^\w -]/g, "")
          .replaceAll(" ", "-"),
      );
    const broken = PAGES.flatMap((page) =>
      [...textOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].flatMap(([link, path, anchor]) => {
        const target = path ? join(PACKAGE, dirname(page), path) : join(PACKAGE, page);
        return existsSync(target) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : `${page}: ${link}`;
      }),
    );
    expect(broken).to.eql([]);
  });
});
