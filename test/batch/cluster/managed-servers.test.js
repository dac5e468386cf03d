import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { createServer as createTlsServer } from "node:tls";
import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { eventually } from "../../support/processes.ts";
import { Cluster, freePort, said } from "../../support/queue.ts";
import { bash, latch } from "../../support/steps.ts";
import { inCluster, turnsOf } from "./setting.js";

const BUS_PORT = `${await freePort()}`;

describe("a managed Redis", () => {
  it(
    "serves a user without @dangerous, and is waited for while it is out of memory",
    inCluster(async ({ cluster, tasks }) => {
      await cluster.redis.acl("SETUSER", "app", "on", ">secret", "~*", "&*", "+@all", "-@dangerous");
      cluster.url = `redis://app:secret@127.0.0.1:${cluster.port}`;
      const { worker } = await cluster.machine("east");
      const first = latch(bash("true"));
      const [script] = tasks([first, "done"]);
      const batch = cluster.batch();
      await script.request();
      const isWaiting = said(worker.stderr, "is out of memory");
      await cluster.redis.config("SET", "maxmemory", "1");
      first.open();
      await isWaiting;
      await cluster.redis.config("SET", "maxmemory", "0");
      const { exitCode, stderr } = await batch;
      expect([exitCode, turnsOf(script)], stderr).to.eql([0, [0, 1]]);
    }),
  );

  it(
    "is followed to its new primary after a failover",
    inCluster(async ({ world, cluster, tasks }) => {
      world.write("replica/keep", "");
      const replica = await Cluster.start(
        { root: world.path("replica") },
        { flags: ["--replicaof", "127.0.0.1", `${cluster.port}`] },
      );
      await cluster.redis.config("SET", "repl-diskless-sync-delay", "0");
      // As a managed server's name does, this address leads new connections to the primary, and leaves old ones open.
      let primary = cluster;
      const address = createServer((client) => pipeline(client, connect(primary.port, "127.0.0.1"), client, () => {}));
      await once(address.listen(0, "127.0.0.1"), "listening");
      cluster.url = `redis://127.0.0.1:${address.address().port}`;
      try {
        await cluster.machine("east");
        const first = latch(bash("true"));
        const [script] = tasks([first, "done"]);
        const batch = cluster.batch();
        await script.request();
        await eventually(async () => (await replica.redis.info("replication")).includes("master_link_status:up"));
        await cluster.redis.call("FAILOVER");
        await eventually(async () => (await replica.redis.info("replication")).includes("role:master"));
        primary = replica;
        first.open();
        const { exitCode, stderr } = await batch;
        expect([exitCode, turnsOf(script)], stderr).to.eql([0, [0, 1]]);
      } finally {
        address.close();
        await replica.close();
      }
    }),
  );

  it(
    "fails doctor in cluster mode",
    inCluster(
      async ({ world, cluster }) => {
        const { stdout, exitCode } = await cli(world, ["doctor", "--queue", cluster.url]);
        expect(exitCode, stdout).to.equal(1);
        expect(stdout).to.match(/✗ queue .*cluster mode/);
      },
      { flags: ["--cluster-enabled", "yes", "--cluster-port", BUS_PORT] },
    ),
  );

  it(
    "is sent its name over TLS",
    inWorld(async (world) => {
      const names = new Set();
      const SNICallback = (name, done) => done(new Error(`No certificate for ${[...names.add(name)]}.`));
      const server = createTlsServer({ SNICallback });
      await once(server.listen(0, "localhost"), "listening");
      await cli(world, ["worker", "--queue", `rediss://localhost:${server.address().port}`]);
      server.close();
      expect([...names]).to.eql(["localhost"]);
    }),
  );
});
