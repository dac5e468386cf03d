import { expect } from "chai";
import { parseRole } from "../../lib/config/roles/file.ts";

const parse = (frontmatter, kind = "role") =>
  parseRole(`---\n${frontmatter}\n---\nBody\n`, "/roles/x.md", kind).check();

describe("role files", () => {
  for (const [frontmatter, tools] of [
    ["tools: [read]", ["read"]],
    ["tools: read, grep", ["!*", "read", "grep"]],
    ["Tools: read", ["!*", "read"]],
    ["tools:", ["!*"]],
    ['tools: "!bash"', ["!bash"]],
  ]) {
    it(`read "${frontmatter}"`, () => expect(parse(frontmatter).tools).to.eql(tools));
  }

  it("take each spelling of the prompt override", () => {
    for (const key of ["overrideSystemPrompt", "override_system_prompt", "is_system_prompt"])
      expect(parse(`${key}: true`).replacesPrompt).to.equal(true);
    expect(parse("systemPromptMode: replace", "agent").replacesPrompt).to.equal(true);
    expect(parse("overrideSystemPrompt: false\nis_system_prompt: true").replacesPrompt).to.equal(false);
  });

  it("need no frontmatter, and allow blank lines before one", () => {
    expect(parseRole("Just a body\n---\n", "x.md", "role").check().body).to.equal("Just a body\n---");
    expect(parseRole("\r\n--- \r\nmodel: a/b\r\n---\r\nOne\r\nTwo", "x.md", "role").check()).to.include({
      model: "a/b",
      body: "One\nTwo",
    });
  });

  for (const [frontmatter, message] of [
    ["description: x\ntools: [unclosed", /line 3/],
    ["tools: !bash", /line 2.*quotes/],
    ["tools: [a]\nTOOLS: [b]", /tools is given twice/],
    ["description: Use: this\n  tools: read", /line 3/],
    ["thinking: loud", /thinking must be .*"minimal".*not "loud"/],
    ["contextFiles: [home]", /contextFiles\.0 must be .*"global"/],
    ["budget: { turns: 3 }", /"budget\.turns" is not known; use maxTurns, maxTokens, maxCostUsd/],
    ["disabledAgentResources: {}", /no longer read/],
  ]) {
    it(`refuse ${JSON.stringify(frontmatter)}`, () => expect(() => parse(frontmatter)).to.throw(message));
  }

  it("warn of each key that has no effect, and guess at a misspelt one", () => {
    expect(parse("tool:\u00a0read\ntemperature: 0\ncolor: red").warnings).to.eql([
      '/roles/x.md: "tool" is ignored. Did you mean tools?',
    ]);
  });

  for (const [written, description] of [
    ["Sorts tickets. For example: a crash", "Sorts tickets. For example: a crash"],
    ['Use it. Examples:\\n\\n<example>\\nuser: "Hi"\\n</example>', 'Use it. Examples: <example> user: "Hi" </example>'],
    [
      "Use it.\nExamples:\n<example>\nContext: a\nuser: b\nuser: c\n</example>",
      "Use it. Examples: <example> Context: a user: b user: c </example>",
    ],
    ["Reviews.\n  When: always", "Reviews. When: always"],
    ['"Fast" and *sure*', '"Fast" and *sure*'],
    ["[beta] Finds things", "[beta] Finds things"],
  ]) {
    it(`take the description ${JSON.stringify(written)}, and the keys after it`, () => {
      const role = parse(`description: ${written}\ntools: read # never: bash\nmax_turns: 3`);
      expect(role).to.deep.include({ description, tools: ["!*", "read"], maxTurns: 3, warnings: [] });
    });
  }

  it("take a thinking level from model#variant, and the first of a list of models", () => {
    expect(parse("model: a/b#high", "agent")).to.include({ model: "a/b", thinking: "high" });
    expect(parse("model: [one, two]", "agent").model).to.equal("one");
  });

  it("refuse an empty file", () => {
    for (const text of ["", " \n", "---\n---\n"])
      expect(() => parseRole(text, "x.md", "role").check()).to.throw(/empty/);
  });

  it("refuse frontmatter that never closes", () => {
    expect(() => parseRole("---\ntools: read\n", "x.md", "role")).to.throw(/line 1 is never closed/);
  });
});
