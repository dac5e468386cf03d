import { expect } from "chai";
import { addSecrets, mask, maskAll, StreamMask } from "../../lib/shared/text/secrets.ts";
import { TruncatedOutput } from "../../lib/shared/text/truncated-output.ts";

describe("masking credentials", () => {
  const KEY = "sk-unit-Zq81LmPw04XcVb72NhTs";
  const stars = (count = KEY.length) => "*".repeat(count);
  before(() => addSecrets([KEY]));

  it("masks values and names at any depth", () => {
    expect(maskAll({ [KEY]: [{ text: `a ${KEY} b` }, 1, null] })).to.eql({
      [stars()]: [{ text: `a ${stars()} b` }, 1, null],
    });
  });

  it("leaves placeholders alone", () => {
    const placeholders = ["none", "ollama", "placeholder", "lm-studio", "not-needed", "sk-no-key-required"];
    addSecrets(placeholders);
    expect(placeholders.map(mask)).to.eql(placeholders);
  });

  it("masks what a tool's cut has left of a key, and not the prefix that keys share", () => {
    expect(mask(`${KEY.slice(0, 20)}… …${KEY.slice(9)} sk-unit-`)).to.equal(`${stars(20)}… …${stars(19)} sk-unit-`);
  });

  it("masks a key wherever a stream splits it, and loses no other text", () => {
    const text = `is ${KEY} keys`;
    for (let at = 0; at <= text.length; at++) {
      const stream = new StreamMask();
      const shown = stream.add(text.slice(0, at)) + stream.add(text.slice(at)) + stream.rest;
      expect(shown).to.equal(`is ${stars()} keys`);
    }
  });

  it("masks a command's output before cutting it", () => {
    const output = new TruncatedOutput();
    output.add(Buffer.from(`${"é".repeat(1995)}${KEY}${".".repeat(20_000)}`));
    expect(output.toString()).to.contain(`é${stars(10)}\n[`);
  });
});
