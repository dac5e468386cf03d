import { randomBytes } from "node:crypto";
import { expect } from "chai";
import { bundleOf, unbundle } from "../../lib/git/bundle.ts";
import { Git } from "../../lib/git/git.ts";
import { inWorld, rejection } from "../support/hooks.js";

const LONG_TEXT = Array.from({ length: 2000 }, (_, line) => `line ${line}\n`).join("");

describe("a bundle", () => {
  for (const [files, format] of [
    [0, "sha1"],
    [150, "sha1"],
    [150, "sha256"],
  ])
    it(
      `brings an edit and ${files} new files to a ${format} clone`,
      inWorld(async (world) => {
        world.remove("project/.git");
        world.git("init", "--quiet", `--object-format=${format}`);
        world.write("project/long.txt", LONG_TEXT);
        world.commit();
        world.git("clone", "--quiet", "--no-local", ".", "../other");
        world.write("project/long.txt", `${LONG_TEXT}one more\n`);
        for (let n = 0; n < files; n++) world.write(`project/new/${n}`, `${n}\n`);
        world.commit();
        const commit = world.git("rev-parse", "HEAD");

        await unbundle(new Git(world.path("other")), await bundleOf(new Git(world.cwd), commit, "HEAD~", 1));
        world.git("-C", "../other", "checkout", "--quiet", commit);
        expect(world.read("other/long.txt")).to.equal(`${LONG_TEXT}one more\n`);
        expect(world.git("-C", "../other", "ls-files", "new").split("\n").filter(Boolean)).to.have.length(files);
      }),
    );

  it(
    "is refused if it is too large, or was cut short",
    inWorld(async (world) => {
      world.write("project/noise", randomBytes(1.5 * 2 ** 20));
      world.commit();
      const git = new Git(world.cwd);
      expect((await rejection(bundleOf(git, "HEAD", "HEAD~", 1))).message).to.contain("limit of 1 MiB");
      const bundle = await bundleOf(git, "HEAD", "HEAD~", 2);
      for (const length of [5, 1000])
        expect((await rejection(unbundle(git, bundle.subarray(0, length)))).code).to.equal("WORKTREE_FAILED");
    }),
  );
});
