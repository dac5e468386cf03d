import { expect } from "chai";
import { needsInput } from "../../workers/session/conversation/needs-input.ts";

describe("the marker of an answer that needs input", () => {
  for (const answer of [
    "NEEDS_INPUT: JSON or YAML?",
    "\n\n  NEEDS_INPUT:JSON or YAML?\n",
    "**NEEDS_INPUT:** JSON or YAML?",
    "**NEEDS_INPUT**: JSON or YAML?",
    "**NEEDS_INPUT: JSON or YAML?**",
    "**`NEEDS_INPUT: JSON or YAML?`**",
    "`NEEDS_INPUT`: JSON or YAML?",
    '"NEEDS_INPUT: JSON or YAML?"',
    "## NEEDS_INPUT\r\n\r\nJSON or YAML?",
    "NEEDS\\_INPUT - JSON or YAML?",
    "```text\nNEEDS_INPUT: JSON or YAML?\n```",
  ])
    it(`is found in ${JSON.stringify(answer)}`, () => {
      expect(needsInput(answer)?.error).to.eql({ code: "NEEDS_INPUT", message: "JSON or YAML?" });
    });

  for (const answer of ["Done.\nNEEDS_INPUT: was not needed.", "`NEEDS_INPUT` is an error code.", "NEEDS_INPUTS: 3"])
    it(`is not found in ${JSON.stringify(answer)}`, () => {
      expect(needsInput(answer)).to.equal(undefined);
    });

  it("keeps the question's own Markdown and later lines", () => {
    expect(needsInput("NEEDS_INPUT: `a` or `b`\n\nBoth work.").error.message).to.equal("`a` or `b`\n\nBoth work.");
  });

  it("does not take a quoted error for trouble with the machine, which a batch would resume", () => {
    expect(needsInput("NEEDS_INPUT: Should ENOSPC be retried?").cause).to.equal(undefined);
  });
});
