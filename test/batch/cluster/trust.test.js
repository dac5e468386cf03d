import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import * as v from "valibot";
import { InsidePath } from "../../../lib/batch/cluster/wire.ts";
import { cli, jsonLines } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { eventually } from "../../support/processes.ts";
import { Cluster, freePort, said } from "../../support/queue.ts";
import { bash, echoTool, inOrder } from "../../support/steps.ts";
import { inCluster } from "./setting.js";

const PASSWORD = "open/sesame";

function contentsOf(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1")).join("");
}

describe("what a queue is trusted with", () => {
  it(
    "no key, variable or password enters it, and the password is never shown or stored",
    inCluster(
      async ({ world, cluster, tasks, results }) => {
        world.env.OF_THE_STARTER = "a-secret-at-home";
        const { worker } = await cluster.machine("east", [], {
          OF_THE_MACHINE: "a-secret-abroad",
          OF_THE_STARTER: "unset",
        });
        const models = 'cat "$PI_CODING_AGENT_DIR/models.json"';
        const abroad = bash(`echo "$SUBAGENTS_QUEUE,$OF_THE_STARTER"; ${models}`);
        tasks([bash(models), inOrder({ status: 401, text: "Incorrect API key: stored-key" }, abroad), echoTool]);
        await cluster.batch("--no-queue");
        const batch = await cluster.batch();
        expect(results()[0].value).to.match(/^,unset\n.*"apiKey":"\*+"/);
        const doctor = await cli(world, ["doctor", "--queue", cluster.url]);
        expect(doctor.stdout).to.match(/✓ queue +Valkey [\d.]+ at redis:\/\/127.0.0.1:\d+, append-only/);
        expect(doctor.stdout).to.contain("1 worker node for this repository");
        const wrong = await cli(world, ["worker", "--queue", cluster.url.replace("open", "shut")]);
        expect(wrong.exitCode, wrong.stderr).to.equal(2);
        expect(wrong.stderr).to.contain("WRONGPASS");
        worker.kill();

        const queued = contentsOf(world.path("appendonlydir"));
        expect(queued).to.contain("openai-completions");
        for (const secret of ["key-of-east", "stored-key", "a-secret", "sesame"])
          expect(queued.includes(secret), secret).to.equal(false);
        const shown = [batch, doctor, wrong, await worker].map(({ stdout, stderr }) => stdout + stderr);
        expect([...shown, contentsOf(world.agentDir), contentsOf(world.path("east/agent"))].join()).not.to.contain(
          "sesame",
        );
      },
      { password: PASSWORD },
    ),
  );

  it(
    "a job that has been tampered with fails alone, and a batch that names a path outside its tree is not served",
    inCluster(async ({ world, cluster, tasks, results }) => {
      const scripts = tasks("a", "b", "c");
      const batch = cluster.batch();
      const jobs = async () => cluster.redis.lrange((await cluster.redis.keys("*:wait"))[0] ?? "none", 0, -1);
      await eventually(async () => (await jobs()).length === 3);
      const [key] = await cluster.redis.keys("*:batch");
      const edit = async (hash, field, change) =>
        cluster.redis.hset(hash, field, JSON.stringify(change(JSON.parse(await cluster.redis.hget(hash, field)))));
      const changes = [
        (job) => ({ ...job, version: 99 }),
        (job) => ({ ...job, request: { ...job.request, cwd: "/" } }),
        (job) => job,
      ];
      for (const id of await jobs())
        await edit(key.replace("batch", id), "data", (job) => changes[job.request.label](job));
      batch.kill("SIGSTOP");
      await edit(key, "header", (header) => ({ ...header, prefix: "../" }));
      cluster.furnish("east");
      const place = { cwd: world.path("east/project"), env: cluster.envOf("east") };
      const wary = cli(world, ["worker", "--queue", cluster.url], place);
      await said(wary.stderr, "prefix must stay inside the working tree").finally(() => wary.kill());
      await wary;

      await edit(key, "header", (header) => ({ ...header, prefix: "" }));
      batch.kill("SIGCONT");
      await cluster.machine("east");
      expect((await batch).exitCode).to.equal(1);
      const [newer, foreign, sound] = results();
      expect(newer.error.message).to.contain("version is 99").and.contain("Install the same release");
      expect(foreign.error.message).to.contain("request.cwd");
      expect(sound.value).to.equal("c");
      expect(scripts.map(({ requests }) => requests.length)).to.eql([0, 0, 1]);
    }),
  );

  it("a path stays inside its tree", () => {
    const inside = ["", "a/b/", "..a/b..", ".github/x", "a.git", "a:b"];
    const outside = ["/etc", "../a", "a/../../b", "a/..", "a\\..\\b", ".git/hooks/x", "a/.GIT/config"];
    expect([...inside, ...outside].filter((path) => v.is(InsidePath, path))).to.eql(inside);
  });

  it(
    "rediss:// checks the certificate, and doctor names what could lose a batch",
    inWorld(async (world) => {
      const [key, certificate, port] = [world.path("key.pem"), world.path("certificate.pem"), await freePort()];
      await execa`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=queue -addext subjectAltName=IP:127.0.0.1 -keyout ${key} -out ${certificate}`;
      const tls = [
        "--tls-port",
        `${port}`,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
      ];
      const cluster = await Cluster.start(world, {
        flags: [...tls, "--maxmemory-policy", "allkeys-lru", "--appendonly", "no"],
      });
      try {
        const url = `rediss://127.0.0.1:${port}`;
        world.write("tasks.jsonl", jsonLines([{ prompt: world.model.script("sealed").prompt }]));
        const command = ["batch", "../tasks.jsonl", "--queue", url];
        expect((await cli(world, command)).stderr).to.contain("self-signed certificate");
        world.env.NODE_EXTRA_CA_CERTS = certificate;
        const { stdout } = await cli(world, ["doctor", "--queue", url]);
        expect(stdout)
          .to.contain("allkeys-lru")
          .and.contain("--appendonly yes")
          .and.contain("No worker node is listening");
        await cluster.machine("east", ["--queue", url]);
        expect(JSON.parse((await cli(world, command)).stdout).value).to.equal("sealed");
      } finally {
        await cluster.close();
      }
    }),
  );

  it(
    "a server that is not there or says nothing is an error, and without --queue none of this is loaded",
    inWorld(async (world) => {
      world.write("project/tasks.jsonl", jsonLines([{ prompt: "Anything." }]));
      const [closed, mute] = [await freePort(), await freePort()];
      const listener = createServer((socket) => socket.resume()).listen(mute, "127.0.0.1");
      const batch = (...flags) => cli(world, ["batch", "tasks.jsonl", "--queue", ...flags]);
      for (const [url, words] of [
        [`redis://:sesame@127.0.0.1:${closed}`, `redis://127.0.0.1:${closed} cannot be reached: connect ECONNREFUSED`],
        [`redis://127.0.0.1:${mute}`, "it did not answer"],
        ["127.0.0.1:sesame", "must be a URL such as"],
        [`redis://:sesame%@127.0.0.1:${closed}`, "percent-encoded"],
        [`redis://127.0.0.1:${closed}#sesame@127.0.0.1`, "percent-encoded"],
        ["", "--queue needs a URL"],
      ]) {
        const { exitCode, stderr } = await batch(url);
        expect(exitCode, stderr).to.equal(2);
        expect(stderr).to.contain(words);
        expect(stderr).not.to.contain("sesame");
      }
      listener.close();
      expect((await cli(world, ["worker", "redis://:sesame@host"])).stderr).to.contain("redis://host");
      expect(world.model.requestCount).to.equal(0);

      const spy =
        'process.on("exit", () => console.error("loaded", Object.keys(require.cache).filter((path) => /bullmq|ioredis/.test(path)).length))';
      const env = { ...world.env, NODE_OPTIONS: `--require=${world.write("spy.cjs", spy)}` };
      expect((await cli(world, ["batch", "tasks.jsonl"], { env })).stderr).to.match(/1 of 1 completed.*loaded 0$/s);
      expect((await cli(world, ["worker", "--queue", `redis://127.0.0.1:${closed}`], { env })).stderr).to.match(
        /loaded [1-9]/,
      );
    }),
  );
});
