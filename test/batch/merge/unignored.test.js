import { expect } from "chai";
import { outcomesOf, withTasks } from "./setting.js";

describe("a change to .gitignore", () => {
  const t = withTasks();

  it("is applied only if git still ignores the user's secrets", async () => {
    t.world.write("project/.gitignore", ".env\nlocal/\nsecrets/\n");
    t.world.commit();
    for (const path of [".env", "local/deep/id.pem", "secrets/a"]) t.world.write(`project/${path}`, "secret\n");
    const ids = await t.batch(["echo dist > .gitignore", "echo dist >> .gitignore"], {});
    const resolved = await t.apply(ids);
    expect(outcomesOf(resolved), JSON.stringify(resolved)).to.eql(["refused", "applied"]);
    for (const path of [".env", "local/deep/id.pem", "secrets/"]) expect(resolved[0].reason).to.contain(path);

    await t.manager.undo({ id: ids[1] }, t.context);
    t.world.write("project/.git/info/exclude", ".env\nlocal/\nsecrets/\n");
    expect(outcomesOf(await t.apply([ids[0]]))).to.eql(["applied"]);
  });
});
