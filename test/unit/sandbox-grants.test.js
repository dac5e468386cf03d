import { expect } from "chai";
import { clampToUserLimits } from "../../lib/config/limits.ts";
import { GRANTS, mergeSandboxes, nestSandbox, strictestSandbox } from "../../lib/config/sandbox.ts";

for (const grant of GRANTS) {
  describe(`sandbox.${grant}`, () => {
    const narrow = mergeSandboxes({ [grant]: ["a"] });
    const wide = mergeSandboxes(narrow, { [grant]: ["b"] });

    it("adds up over layers", () => {
      expect(wide[grant]).to.eql(["a", "b"]);
    });

    it("cannot be widened by a child run, a batch on a node, or another run in a merged test", () => {
      expect(nestSandbox(narrow, wide)[grant]).to.eql(["a"]);
      expect(strictestSandbox([wide, narrow])[grant]).to.eql(["a"]);
    });

    it("cannot be widened by a project that is not approved", () => {
      const { sandbox, warnings } = clampToUserLimits({ sandbox: wide, warnings: [] }, { sandbox: narrow });
      expect(sandbox[grant]).to.eql(["a"]);
      expect(warnings.join()).to.contain(`sandbox.${grant}`);
    });
  });
}
