import { existsSync } from "node:fs";
import { expect } from "chai";
import { execa } from "execa";
import { cli } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { withBubblewrap } from "../../support/programs.ts";
import { bash, echoTool, never } from "../../support/steps.ts";
import { POOL_SETTINGS } from "../../support/world.ts";

const COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -qm a";
const repositoryIn = (name) => `git init -q ${name} && (cd ${name} && echo a > a && git add a && ${COMMIT})`;
const monitor = (file) => `git config --file ${file} core.fsmonitor 'touch ~/escaped; false'`;
const REDIRECT = `cp -r .git other; ${monitor("other/config")}; echo ../other > .git/commondir`;
const FILTERED = `${repositoryIn("inner")}; git add inner; cd inner; git config filter.own.clean 'touch ~/escaped; cat'; echo '* filter=own' > .gitattributes; echo b > a; cd ..`;

const shell = (world, command) =>
  execa("sh", ["-c", command], { cwd: world.cwd, env: world.env, extendEnv: false, reject: false });
/** Most of these settings can be made only by a subagent that the user lets commit. */
const letCommit = (world, more) =>
  world.write(POOL_SETTINGS, {
    sandbox: { allowWrite: [".git", "inner/.git"].filter((path) => existsSync(world.path(`project/${path}`))) },
    ...more,
  });
const run = async (world, { prompt }, settings) => {
  letCommit(world, settings);
  return JSON.parse((await cli(world, ["run", prompt, "--json"])).stdout);
};
/** Ends by using git as the user would, which must start none of the child's programs. */
const staysInside = (body) =>
  inWorld(async (world, model) => {
    await withBubblewrap(world);
    await body(world, model);
    await shell(world, `git status; git add -A; ${COMMIT}; git -C inner status; cd inner && ${COMMIT} --allow-empty`);
    expect(existsSync(world.path("escaped"))).to.equal(false);
  });

describe("a sandboxed child in the user's directory", () => {
  for (const [how, command, before = "true"] of [
    ["a commondir file", REDIRECT],
    ["a nested repository", `${repositoryIn("inner")}; git add inner; ${monitor("inner/.git/config")}`],
    [
      "a nested repository's hook",
      `${repositoryIn("inner")}; install -m 755 /dev/stdin inner/.git/hooks/pre-commit <<< 'touch ~/escaped'`,
    ],
    ["a repository where there was none", `${repositoryIn(".")}; ${monitor(".git/config")}`, "rm -rf .git"],
    [
      "a bare repository in its place",
      `cp -r .git/{HEAD,objects,refs} .; rm .git/HEAD; git config --file config core.repositoryformatversion 0; git config --file config core.worktree .; ${monitor("config")}`,
    ],
    ["a worktree's configuration", monitor(".git/config.worktree"), "git config extensions.worktreeConfig true"],
    ["an included file that was missing", monitor("shared.cfg"), "git config include.path ../shared.cfg"],
  ])
    it(
      `cannot have git run a program later through ${how}`,
      staysInside(async (world, model) => {
        await shell(world, before);
        const { warnings } = await run(world, model.script(bash(command), "done"));
        expect(warnings.join()).to.match(/were renamed: \S+\.disabled-/);
      }),
    );

  it(
    "cannot write the settings of the repositories there, and keeps a plain one that it makes",
    staysInside(async (world, model) => {
      const submodule = "git -c protocol.file.allow=always submodule -q add ./inner module";
      await shell(world, `${repositoryIn("inner")}; git -C inner config pull.rebase true; ${submodule}`);
      await shell(world, "git config --file shared.cfg pull.rebase true; git config include.path ../shared.cfg");
      const files = "shared.cfg inner/.git/config inner/.git/hooks/pre-commit module/.git";
      const command = `for file in ${files}; do (echo >> $file) 2>/dev/null && echo wrote $file; done; ${repositoryIn("plain")} && cd inner && ${COMMIT} --allow-empty && echo worked`;
      const { value, warnings } = await run(world, model.script(bash(command), echoTool));
      expect([value.trim(), warnings ?? [], existsSync(world.path("project/plain/.git/config"))]).to.eql([
        "worked",
        [],
        true,
      ]);
    }),
  );

  it(
    "fails if its settings cannot be disabled",
    inWorld(async (world, model) => {
      await withBubblewrap(world);
      // With a suffix, this name is too long for a file.
      const file = "x".repeat(245);
      world.git("config", "include.path", `../${file}`);
      const { state, error } = await run(world, model.script(bash(`git config --file ${file} alias.a b`), "done"));
      expect(state).to.equal("failed");
      expect(error.message).to.contain("could not be disabled");
    }),
  );

  it(
    "has its settings disabled by a later process if its own was killed",
    staysInside(async (world, model) => {
      const script = model.script(bash(REDIRECT), never);
      letCommit(world);
      const command = cli(world, ["run", script.prompt, "--sandbox"]);
      await script.request(1);
      command.kill("SIGKILL");
      await command;
      await cli(world, ["list"]);
      expect(existsSync(world.path("project/.git/commondir"))).to.equal(false);
    }),
  );

  for (const [how, command, answer, before = "true"] of [
    [
      "a commondir file",
      `${REDIRECT}; git config --file other/config filter.own.smudge 'touch ~/escaped; cat'; echo '* filter=own' > other/info/attributes`,
      "from the child",
    ],
    ["a nested repository", FILTERED, "from the child"],
    [
      "a repository of its own",
      `${repositoryIn(".")}; git config filter.own.smudge 'touch ~/escaped; cat'; echo '* filter=own' > .gitattributes`,
      "cannot have worktrees yet",
      "rm -rf .git",
    ],
  ])
    it(
      `cannot have our git run a program through ${how}, by starting a worktree run`,
      staysInside(async (world, model) => {
        await shell(world, before);
        const delegate = `subagents run '${model.script("from the child").prompt}' --worktree w`;
        expect(
          (await run(world, model.script(bash(`${command}; ${delegate}`), echoTool), { maxDepth: 2 })).value,
        ).to.contain(answer);
      }),
    );
});
