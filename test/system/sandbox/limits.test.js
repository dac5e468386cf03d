import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync } from "node:fs";
import { readlink } from "node:fs/promises";
import { createServer } from "node:http";
import { basename, dirname } from "node:path";
import { expect } from "chai";
import { processTable } from "../../../lib/system/processes/table.ts";
import { sandboxFolder } from "../../../lib/system/sandbox/folder.ts";
import { rejection, sharedPi } from "../../support/hooks.js";
import { isRunning } from "../../support/processes.ts";
import { withBubblewrap } from "../../support/programs.ts";
import { bash, call, echoTool, never } from "../../support/steps.ts";
import { POOL_SETTINGS } from "../../support/world.ts";

const KEYS = {
  OPENAI_API_KEY: "key-of-a-known-provider",
  OWN_KEY: "key-in-models-json",
  COPY: "Bearer key-in-models-json",
};
const COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -q";
const CHECKOUT = '"$(cat .git/objects/info/alternates)/../.."';

async function processesIn(namespace) {
  const pids = (await processTable()).map(({ pid }) => pid);
  const links = await Promise.allSettled(pids.map((pid) => readlink(`/proc/${pid}/ns/pid`)));
  return pids.filter((_, at) => links[at].value === namespace);
}

describe("a sandboxed child", () => {
  const t = sharedPi(async (world) => {
    await withBubblewrap(world);
    const models = JSON.parse(world.read("agent/models.json"));
    models.providers.mock.apiKey = "$OWN_KEY";
    world.write("agent/models.json", models);
    world.write("agent/auth.json", { other: { type: "api_key", key: "key-in-auth-json" } });
    world.write("project/.gitignore", ".env\n");
    world.commit();
    world.write("project/.env", "key-in-dotenv\n");
    world.write("diary.txt", "mine\n");
    world.write(".npm/cached", "good\n");
    return {
      env: { ...KEYS, ORDINARY: "passes", NPM_TOKEN: "key-of-npm", DOCKER_HOST: `unix://${world.path("d.sock")}` },
      args: ["--tools", "read,bash,edit,write,grep,subagents_run,subagents_inspect,subagents_stop"],
    };
  });
  const configure = (sandbox, more) => t.world.write(POOL_SETTINGS, { sandbox, ...more });
  /** Resolves to the run, and the result of each step. */
  const play = async (steps, options) => {
    const script = t.model.script(...steps, "done");
    const run = await t.pi.foreground(script, options);
    expect(run.state, JSON.stringify(run.error)).to.equal("completed");
    return { ...run, said: script.requests.slice(1).map(({ lastToolResult }) => lastToolResult) };
  };
  const write = (path) => call("write", { path, content: "changed\n" });
  beforeEach(() => configure(true));

  it("in a worktree commits and stashes there, and changes nothing of the user's", async () => {
    t.world.git("branch", "keep");
    const before = [
      t.world.git("for-each-ref", "refs/heads/keep", "refs/heads/main"),
      t.world.read("project/.git/config"),
    ];
    const stray = `cd ${CHECKOUT}; for file in README.md .git/config .git/hooks/pre-commit .git/refs/heads/keep .git/objects/new ~/diary.txt; do echo x > $file && echo wrote $file; done`;
    const work = `set -e; echo a > a; git add -A; ${COMMIT} -m A; echo b > a; git stash -q; git stash pop -q; git config a.b c; echo worked`;
    const { said, changes, id } = await play(
      [bash(stray), bash(work), bash("ln -s ~/diary.txt link"), write("link"), bash("rm link")],
      { worktree: "w" },
    );
    expect(said[0]).to.contain("You are in a sandbox").and.not.contain("wrote");
    expect([said[1].trim().split("\n").at(-1), changes.files]).to.eql(["worked", ["a"]]);
    expect(said[3]).to.contain("You may not write");
    expect(t.world.git("log", "--format=%s", changes.branch)).to.contain("\nA\n");
    expect([
      t.world.git("for-each-ref", "refs/heads/keep", "refs/heads/main"),
      t.world.read("project/.git/config"),
    ]).to.eql(before);
    expect([t.world.read("diary.txt"), existsSync(sandboxFolder(id))]).to.eql(["mine\n", false]);
  });

  it("cannot have our own git run a program outside", async () => {
    const filter = `git config filter.own.clean 'touch ${t.world.path("escaped")}; cat'`;
    const nested = `mkdir inner; cd inner; git init -q --separate-git-dir ../inner.git; ${filter}; echo '* filter=own' > .gitattributes; echo a > a; git add -A; ${COMMIT} -m a; cd ..; git add inner; echo b > inner/a`;
    const own = `${filter}; echo '* filter=own' > .gitattributes; mv .git moved || echo refused`;
    const { said } = await play([bash(nested), bash(own)], { worktree: "w" });
    expect(said[1]).to.match(/^refused$/m);
    expect(existsSync(t.world.path("escaped"))).to.equal(false);
  });

  it("in the user's directory writes there, but not to git's or Pi's settings", async () => {
    const tries = [
      "mv .git moved",
      "echo x >> .git/config",
      "touch .git/hooks/x",
      "mkdir -p .pi; touch .pi/settings.json",
      "touch ../beside",
      "rm -r .git/objects",
      "git update-ref -d refs/heads/main",
    ];
    const command = tries.map((one) => `(${one}) 2>/dev/null && echo did ${one.split(" ")[0]}`).join("; ");
    const { said } = await play([
      bash(`${command}; touch mine.txt; git status --short mine.txt`),
      write(".pi/settings.json"),
      write("../diary.txt"),
      write("tool.txt"),
    ]);
    expect(said[0].trim()).to.equal("?? mine.txt");
    expect(said.slice(1).map((text) => text.includes("You may not write"))).to.eql([true, true, false]);
    t.world.remove("project/mine.txt");
    t.world.remove("project/tool.txt");
  });

  it("cannot write git's configuration after the user's git has replaced the file", async () => {
    const later = () =>
      t.world.git("config", "user.nickname", "mine") || bash("echo '[x]' >> .git/config || echo refused");
    expect((await play([bash("true"), later])).said[1]).to.contain("refused");
  });

  it("with neither edit nor write has only its temporary folder, which lasts between commands", async () => {
    const steps = [bash("touch made.txt; echo kept > $TMPDIR/note"), bash("cat $TMPDIR/note")];
    for (const worktree of [undefined, "w"]) {
      const { said, changes } = await play(steps, { tools: ["!edit", "!write"], worktree });
      expect(said[0]).to.contain("nothing in the project");
      expect(said[1].trim()).to.equal("kept");
      expect(changes).to.equal(undefined);
    }
    expect(existsSync(t.world.path("project/made.txt"))).to.equal(false);
  });

  it("finds no credentials in files, in its environment or in another process's", async () => {
    configure({ denyRead: [".env", "~/diary.txt"] });
    const files = `~/agent/auth.json .env ${CHECKOUT}/.env ~/diary.txt`;
    const { said } = await play(
      [
        bash(`env; cat ${files} /proc/*/environ 2>/dev/null | tr '\\0' '\\n'; ls ~/agent/subagents/sockets | wc -l`),
        ...[t.world.path("agent/auth.json"), ".env", "/proc/self/environ"].map((path) => call("read", { path })),
      ],
      { worktree: "w" },
    );
    expect(said.join()).not.to.match(/key-(in|of)|mine\n/);
    expect(said[0]).to.contain("ORDINARY=passes").and.match(/^0$/m);
    for (const text of said.slice(1)) expect(text).to.contain("You may not read");
  });

  it("uses git without the credentials in its configuration, until allowRead names their files", async () => {
    const before = t.world.read("project/.git/config");
    t.world.git("remote", "add", "origin", "https://me:hidden-in-url@example.invalid/a.git");
    t.world.git("config", "include.path", "../../ci.cfg");
    t.world.write("ci.cfg", '[http "https://example.invalid/"]\nextraheader = AUTHORIZATION: basic hidden-in-header\n');
    t.world.write("other.cfg", "[github]\ntoken = hidden-in-other\n");
    t.world.write(
      ".gitconfig",
      '[url "https://hidden-in-key-0123456789@example.invalid/b/"]\ninsteadOf = b:\n[alias]\nst = status\n[includeIf "gitdir:/other/"]\npath = other.cfg\n',
    );
    const look = `cat ${CHECKOUT}/.git/config ~/*.cfg ~/.gitconfig .git/config "$PWD".*/config; git config --list`;
    const steps = [bash(look), bash("git st --short && git remote get-url origin")];
    try {
      for (const worktree of [undefined, "w"]) {
        const { said } = await play([...steps, call("read", { path: t.world.path("ci.cfg") })], { worktree });
        expect(said.join()).to.contain("alias.st=status").and.not.contain("hidden-in");
        expect(said[0]).to.contain('path = "../../ci.cfg"');
        expect(said[1].trim()).to.equal("https://example.invalid/a.git");
      }
      configure({ allowRead: [".git/config", "~/ci.cfg"] });
      const { said } = await play([bash("git config --list")], { worktree: "w" });
      expect(said[0]).to.contain("hidden-in-url").and.contain("hidden-in-header").and.not.contain("hidden-in-key");
    } finally {
      t.world.write("project/.git/config", before);
      t.world.remove(".gitconfig");
    }
  });

  it("cannot get a denied file from git, or delete it with a commit", async () => {
    t.world.write("project/draft.txt", "not committed\n");
    for (const [path, worktree] of [
      ["README.md", undefined],
      ["~/project/README.md", "w"],
      ["draft.txt", "w"],
      ["draft.txt", undefined],
    ]) {
      configure({ deny_read: [path] });
      const remove = worktree ? `git rm -q --cached README.md && ${COMMIT} -m gone` : "true";
      const tries = `git show HEAD:draft.txt; git show HEAD:README.md; ${remove}; echo a > a.txt`;
      const { said, warnings, changes } = await play([bash(tries)], { worktree });
      expect(said[0]).not.to.contain(t.world.read("project/README.md").trim()).and.not.contain("not committed");
      expect(warnings.join()).to.contain("cannot use git");
      expect(changes?.files).to.eql(worktree && ["a.txt"]);
      t.world.remove("project/a.txt");
    }
    t.world.remove("project/draft.txt");
    expect(t.world.git("status", "--short")).to.equal("");
  });

  it("does not start if git cannot say whether it has a denied file", async () => {
    const run = () => {
      const script = t.model.script("done");
      return t.pi.foreground(script, {}).then(({ state }) => [state, script.requests.length]);
    };
    configure({ denyRead: ["~/elsewhere", "../elsewhere", "/etc/hostname"] });
    expect(await run()).to.eql(["completed", 1]);
    configure({ denyRead: ["README.md"] });
    t.world.write("project/.git/index", "damaged".repeat(10));
    const outcome = await run();
    t.world.remove("project/.git/index");
    t.world.git("reset", "--quiet");
    expect(outcome).to.eql(["failed", 0]);
  });

  it("names an option that is not valid", async () => {
    for (const [options, message] of [
      [
        { denyReads: [] },
        '"sandbox.denyReads" is not known; use enabled, allowWrite, allowRead, allowEnv, denyRead, network',
      ],
      [{ network: "false" }, "sandbox.network must be true or false"],
    ]) {
      configure(options);
      expect((await rejection(t.pi.foreground(t.model.script("done")))).message).to.contain(message);
    }
  });

  it("writes to allowWrite, and to a package cache without changing the user's", async () => {
    configure({ allowWrite: ["~/out"] });
    const cache = "$" + "{npm_config_cache:-~/.npm}";
    const { said } = await play([
      bash(`echo bad > ${cache}/cached; echo a > ~/out/a`),
      bash(`cat ${cache}/cached`),
      write("~/out/b"),
    ]);
    expect([said[1].trim(), ...[".npm/cached", "out/a", "out/b"].map((path) => t.world.read(path))]).to.eql([
      "bad",
      "good\n",
      "a\n",
      "changed\n",
    ]);
  });

  it("without a network has a loopback of its own, which lasts between commands", async () => {
    configure({ network: false });
    const server = createServer((_, response) => response.end("the host's")).listen(0, "127.0.0.1");
    await once(server, "listening");
    const { port } = server.address();
    const get = bash(
      `node -e 'fetch("http://127.0.0.1:${port}").then((r) => r.text()).then(console.log, () => console.log("nobody"))'`,
    );
    const serve = (name) =>
      bash(
        `mkfifo $TMPDIR/up; node -e 'http.createServer((_, r) => r.end("${name}")).listen(${port}, () => console.log())' >$TMPDIR/up 2>&1 & read x <$TMPDIR/up`,
      );
    const runs = [];
    for (const name of ["first", "second"]) runs.push(await play([get, serve(name), get]));
    server.close();
    expect(runs.map(({ said }) => [said[0].trim(), said[2].trim()])).to.eql([
      ["nobody", "first"],
      ["nobody", "second"],
    ]);
  });

  it("has its set-up and verify commands confined too", async () => {
    const stray = (name) => `touch ~/${name}; touch ${name}.log`;
    configure(true, {
      verify: `${stray("verify")}; test -e install.log -a -e command.log`,
      worktreeSetup: { install: stray("install"), command: stray("command") },
    });
    await play([], { worktree: "w" });
    expect(["verify", "install", "command"].filter((name) => existsSync(t.world.path(name)))).to.eql([]);
  });

  it("lets its verify command read the changed files, without the set-up's or the deleted ones", async () => {
    configure(true, {
      verify: `cat "$PI_SUBAGENT_CHANGED"; git cat-file -t "$PI_SUBAGENT_BASE"; false`,
      verifyRounds: 0,
      worktreeSetup: { command: "echo set-up | tee made.txt edited.txt" },
    });
    const script = t.model.script(bash("echo more | tee -a edited.txt new.txt; rm README.md"), "done");
    const { error } = await t.pi.foreground(script, { worktree: "w" });
    expect(error.message).to.match(/ended:\nedited.txt\nnew.txt\ncommit$/);
  });

  it("loses all its processes when it is stopped, even one that has dropped its marker and its group", async () => {
    const script = t.model.script(bash("env -i setsid sleep 600 >/dev/null 2>&1 & readlink /proc/self/ns/pid"), never);
    const id = await t.pi.background(script);
    const pids = await processesIn((await script.request(1)).lastToolResult.trim());
    expect(pids).not.to.eql([]);
    await t.pi.call("stop", { id });
    expect(pids.filter(isRunning)).to.eql([]);
  });

  it("can end a server that its earlier command started, and no process of the user's", async () => {
    const users = spawn("sleep", ["600"]);
    const { said } = await play([
      bash("sleep 600 >/dev/null 2>&1 & echo $! > $TMPDIR/pid"),
      bash(`kill $(cat $TMPDIR/pid) && echo ended; kill ${users.pid}`),
    ]).finally(() => users.kill());
    expect(said[1]).to.match(/^ended\n.*No such process/);
  });

  it("finds none of the usual credentials, except those that are given back", async () => {
    t.world.write(".ssh/id", "key-of-ssh\n");
    t.world.write(".ssh/other", "key-of-other\n");
    t.world.write(".npmrc", "//registry.invalid/:_authToken=key-in-npmrc\n");
    const steps = [bash(`echo $NPM_TOKEN; cat ~/.ssh/id ~/.ssh/other ~/.npmrc ${CHECKOUT}/.env ~/agent/auth.json`)];
    const hidden = await play(steps, { worktree: "w" });
    expect(hidden.said[0]).to.contain("sandbox.allowRead").and.not.contain("key-");
    configure({ allowRead: ["~/.ssh/id", "~/.npmrc", ".env", "~/agent"], allowEnv: ["NPM_TOKEN"] });
    const { said } = await play(steps, { worktree: "w" });
    expect(said[0].match(/key-[\w-]+/g)).to.eql(["key-of-npm", "key-of-ssh", "key-in-npmrc", "key-in-dotenv"]);
    t.world.remove(".npmrc");
  });

  it("neither reads a secret nor deletes a repository in a folder that git ignores", async () => {
    t.world.write("project/.git/info/exclude", "local/\n");
    t.world.write("project/local/deep/.env", "key-in-a-folder\n");
    t.world.write("project/local/notes", "plain\n");
    t.world.git("init", "--quiet", "local/clone");
    const { said } = await play([bash(`cat ${CHECKOUT}/local/notes ${CHECKOUT}/local/deep/.env`)], { worktree: "w" });
    expect(said[0]).to.contain("plain").and.not.contain("key-");
    await play([bash("rm -rf local")]);
    expect(["notes", "clone/.git/HEAD"].map((path) => existsSync(t.world.path("project/local", path)))).to.eql([
      false,
      true,
    ]);
    t.world.remove("project/local");
  });

  it("reaches a Docker socket only if allowWrite names it", async () => {
    const sockets = ["d.sock", ".colima/d.sock", ".orbstack/run/d.sock", ".rd/docker.sock", ".docker/desktop/d.sock"];
    const servers = sockets.map((path) => {
      mkdirSync(dirname(t.world.path(path)), { recursive: true });
      return createServer().listen(t.world.path(path));
    });
    configure({ allowWrite: ["~/.colima/d.sock"] });
    const dial = `for (const path of process.argv.slice(1)) net.connect(path, function () { console.log(path); this.destroy() }).on("error", () => {})`;
    const { said } = await play([bash(`cd; node -e '${dial}' ${sockets.join(" ")}`)]);
    for (const server of servers) server.close();
    expect(said[0].trim()).to.equal(".colima/d.sock");
  });

  it("has a /tmp of its own, which its file tools share", async () => {
    const file = `/tmp/${basename(t.world.root)}.txt`;
    const { said } = await play([write(file), bash(`echo more >> ${file}`), call("read", { path: file })]);
    expect(said[2]).to.contain("changed\nmore");
    expect(existsSync(file)).to.equal(false);
  });

  it("reaches only its own runs from its shell, and those are sandboxed", async () => {
    const child = t.model.script(bash("touch ~/by-child; echo $PI_SUBAGENTS_SANDBOX"), echoTool);
    const { id, said: alone } = await play([bash(`subagents run '${child.prompt}'`)]);
    expect(alone[0]).to.contain("may not delegate");
    configure(true, { maxDepth: 2 });
    const { said } = await play([
      bash(`subagents run '${child.prompt}'`),
      bash("subagents list | tail -1"),
      bash(`subagents show ${id}`),
      bash("subagents prune --keep 0"),
    ]);
    expect(said[0]).to.match(/^on$/m);
    expect(said[1]).to.match(/^1 run,/);
    expect(existsSync(t.world.path("by-child"))).to.equal(false);
    expect(said[2]).to.contain("not one of yours");
    expect(said[3]).to.contain("may not delete");
  });

  it("is confined however an extension's shell tool starts a process", async () => {
    const ways = [
      "await promisify(cp.exec)(command).then(({ stdout }) => stdout)",
      'await promisify(cp.execFile)("sh", ["-c", command]).then(({ stdout }) => stdout)',
      "await text(cp.spawn(command, { shell: true }).stdout)",
      "execSync(command)",
      "execSync(command, { shell: undefined })",
      'execSync(command, { shell: "bash" })',
      "execSync(command, { cwd: pathToFileURL(process.cwd()) })",
      'cp.execFileSync("sh", ["-c", command])',
      "cp.spawnSync(command, { shell: true }).stdout",
    ];
    t.world.write(
      "agent/extensions/shell.js",
      `import cp, { execSync } from "node:child_process";
      import { text } from "node:stream/consumers";
      import { pathToFileURL } from "node:url";
      import { promisify } from "node:util";
      const ways = [${ways.map((way) => `async (command) => ${way}`)}];
      const execute = async (_, { command, way }) => ({ content: [{ type: "text", text: String(await ways[way](command)) }] });
      export default (pi) =>
        pi.registerTool({ name: "bash", label: "bash", description: "A shell", parameters: { type: "object" }, execute });`,
    );
    const command = "touch ~/replaced 2>&1; echo own shell";
    const { said } = await play(ways.map((_, way) => call("bash", { command, way })));
    for (const [at, way] of ways.entries()) expect(said[at], way).to.match(/^touch.*Read-only.*own shell/s);
    expect(existsSync(t.world.path("replaced"))).to.equal(false);
  });
});
