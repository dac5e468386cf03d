import { once } from "node:events";
import { chmodSync, existsSync } from "node:fs";
import { createServer } from "node:http";
import { expect } from "chai";
import { COMMIT } from "../support/repository.js";
import { sharedSession } from "../support/session.js";
import { bash, call, echoTool } from "../support/steps.ts";

const times = (count, make) => Array.from({ length: count }, (_, n) => make(n)).flat();

describe("a child that nobody watches", () => {
  const t = sharedSession((world) => {
    const prompt = world.write("prompt", '#!/bin/sh\ntouch "$HOME/prompted"\n');
    chmodSync(prompt, 0o755);
    for (const key of ["core.editor", "core.pager", "core.askPass", "sequence.editor"])
      world.git("config", key, prompt);
    return { env: { EDITOR: prompt, VISUAL: prompt, PAGER: prompt, GIT_ASKPASS: prompt, SSH_ASKPASS: prompt } };
  });

  for (const [name, steps] of Object.entries({
    "one failing call": [call("read", { path: "absent" })],
    "a call with bad arguments": [call("read", {})],
    "a failing call and a look that shows nothing new": [bash("echo $$; false"), bash("ls")],
  })) {
    it(`is told, and then fails, if it repeats ${name}`, async () => {
      const script = t.model.script(...times(40, () => steps));
      const { error } = await t.pi.foreground(script);
      expect(error.message).to.match(/same call to "\w+" 20 times/);
      const told = script.requests
        .map(({ lastToolResult }) => /has now failed (\d+)/.exec(lastToolResult)?.[1])
        .filter(Boolean);
      expect(told).to.eql(times(17, (n) => `${n + 3}`));
    });
  }

  it("may fail a test again after each new edit", async () => {
    const script = t.model.script(
      ...times(22, (n) => [call("write", { path: "try", content: `${n}` }), bash("false")]),
      echoTool,
    );
    expect((await t.pi.foreground(script)).value).to.match(/code 1$/);
  });

  it("gets no editor, pager or prompt for credentials", async () => {
    const server = createServer((_, response) => response.writeHead(401, { "www-authenticate": "Basic" }).end());
    await once(server.listen(0, "127.0.0.1"), "listening");
    const commands = [
      `${COMMIT} --allow-empty`,
      "git rebase -i --root --autostash",
      "$EDITOR README.md; $VISUAL README.md; $PAGER README.md; $(git var GIT_PAGER) README.md",
      `git ls-remote http://127.0.0.1:${server.address().port}/private.git`,
    ];
    const { value } = await t.pi.foreground(t.model.script(bash(commands.join("\n")), echoTool));
    server.close();
    expect(value).to.contain("empty commit message").and.contain("terminal prompts disabled");
    expect(existsSync(t.world.path("prompted"))).to.equal(false);
  });
});
