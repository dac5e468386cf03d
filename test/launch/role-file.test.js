import { expect } from "chai";
import { parseRole } from "../../lib/launch/role-file.ts";

const parse = (frontmatter, kind = "role") => parseRole(`---\n${frontmatter}\n---\nBody\n`, "/roles/x.md", kind);

describe("role files", () => {
  for (const [frontmatter, kind, tools] of [
    ["tools: [read]", "role", ["read"]],
    ["tools: read, grep", "role", ["!*", "read", "grep"]],
    ["Tools: read", "role", ["!*", "read"]],
    ["tools:", "role", ["!*"]],
    ['tools: "!bash"', "role", ["!bash"]],
    ["tools: [read]", "agent", ["!*", "read"]],
    ["tools: []", "agent", ["!*"]],
    ["tools: all", "agent", []],
    ["disallowed_tools: Write", "agent", ["!Write", "!write"]],
  ]) {
    it(`read "${frontmatter}" in ${kind} files`, () => expect(parse(frontmatter, kind).layer.tools).to.eql(tools));
  }

  it("take each spelling of the prompt override", () => {
    for (const key of ["overrideSystemPrompt", "override_system_prompt", "is_system_prompt"])
      expect(parse(`${key}: true`).replacesPrompt).to.equal(true);
    expect(parse("systemPromptMode: replace", "agent").replacesPrompt).to.equal(true);
    expect(parse("overrideSystemPrompt: false\nis_system_prompt: true").replacesPrompt).to.equal(false);
  });

  it("need no frontmatter, and allow blank lines before one", () => {
    expect(parseRole("Just a body\n---\n", "x.md", "role").body).to.equal("Just a body\n---");
    expect(parseRole("\r\n--- \r\nmodel: a/b\r\n---\r\nOne\r\nTwo", "x.md", "role")).to.include({
      model: "a/b",
      body: "One\nTwo",
    });
  });

  for (const [frontmatter, message] of [
    ["description: x\ntools: [unclosed", /line 3/],
    ["tools: !bash", /line 2.*quotes/],
    ["tools: [a]\nTOOLS: [b]", /tools is given twice/],
    ["thinking: loud", /thinking must be .*"minimal".*not "loud"/],
    ["contextFiles: [home]", /contextFiles\.0 must be .*"global"/],
    ["budget: { turns: 3 }", /"budget\.turns" is not known; use maxTurns, maxTokens, maxCostUsd/],
    ["disabledAgentResources: {}", /no longer read/],
  ]) {
    it(`refuse ${JSON.stringify(frontmatter)}`, () => expect(() => parse(frontmatter)).to.throw(message));
  }

  it("warn of a misspelt key, and ignore other tools' keys", () => {
    expect(parse("tool:\u00a0read\ncolour: red").warnings).to.eql([
      '/roles/x.md: "tool" is ignored. Did you mean tools?',
    ]);
  });

  it("refuse frontmatter that never closes", () => {
    expect(() => parseRole("---\ntools: read\n", "x.md", "role")).to.throw(/line 1 is never closed/);
  });
});
