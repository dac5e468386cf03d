import { expect } from "chai";
import * as fc from "fast-check";
import { compileSelector } from "../../lib/shared/input/selector.ts";

const name = fc.constantFrom("read", "Read", "bash", "mcp__docs__find", ".hidden", "#tag", "/a/b/c.ts");
const glob = fc.oneof(name, fc.constantFrom("*", "r*", "{read,bash}", "mcp__*", "**/c.ts", "?ead", "/a/*"));
const rules = fc.array(
  fc.tuple(fc.constantFrom("", "!"), glob).map((parts) => parts.join("")),
  { maxLength: 8 },
);
const holds = (...parts) => fc.assert(fc.asyncProperty(...parts), { seed: 3, numRuns: 300 });

describe("selectors", () => {
  it("only add until something is disabled", () =>
    holds(fc.array(glob), name, (list, it) => compileSelector(list)(it)));

  it("let a last rule that names something decide it, and nothing else", () =>
    holds(rules, name, name, fc.boolean(), (list, named, other, enables) => {
      const selector = compileSelector([...list, enables ? named : `!${named}`]);
      expect(selector(other)).to.equal(other === named ? enables : compileSelector(list)(other));
    }));

  it("forget everything before * or !*", () =>
    holds(rules, rules, name, (earlier, later, it) => {
      expect(compileSelector([...earlier, "*", ...later])(it)).to.equal(compileSelector(later)(it));
      expect(compileSelector([...earlier, "!*"])(it)).to.equal(false);
    }));

  for (const [pattern, candidate, matches] of [
    ["/a/b", "/a/b/c.ts", false],
    ["/a/**", "/a/.b/c.ts", true],
    ["\\a\\*", "/a/b", true],
    ["read", "Read", false],
    ["!read", "bash", false],
  ]) {
    it(`${pattern} ${matches ? "matches" : "does not match"} ${candidate}`, () => {
      expect(compileSelector([`!${pattern}`])(candidate)).to.equal(!matches);
    });
  }
});
