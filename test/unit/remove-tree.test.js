import { chmodSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { removeTree } from "../../lib/worktrees/ignored/remove.ts";

describe("removing a tree", () => {
  let folder;
  const at = (path) => join(folder, path);
  const left = () => readdirSync(folder, { recursive: true }).sort();

  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), "subagents-"));
    mkdirSync(at("users"));
    writeFileSync(at("users/file"), "");
  });
  afterEach(() => rmSync(folder, { recursive: true }));

  it("takes read-only and unreadable folders, and follows no link inside it", async () => {
    for (const name of ["many", "read-only", "unreadable"]) mkdirSync(at(`tree/${name}/inner`), { recursive: true });
    for (let n = 0; n < 300; n++) writeFileSync(at(`tree/many/inner/${n}`), "");
    symlinkSync(at("users"), at("tree/link"), "junction");
    chmodSync(at("tree/read-only"), 0o500);
    chmodSync(at("tree/unreadable"), 0o000);
    await removeTree(at("tree"));
    expect(left()).to.deep.equal(["users", join("users", "file")]);
  });

  it("takes only the link if the tree is one, and accepts a missing tree", async () => {
    symlinkSync(at("users"), at("tree"), "junction");
    await removeTree(at("tree"));
    await removeTree(at("tree"));
    expect(left()).to.deep.equal(["users", join("users", "file")]);
  });
});
