// Runs on every install. Node strips no types under node_modules, and a worker boots faster from one file.
import { readdirSync, rmSync } from "node:fs";
import { build } from "esbuild";

const shared = {
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node22",
  // Flat, so that `new URL("..", import.meta.url)` is the package's root here as it is in lib/.
  outdir: "dist",
  external: ["bullmq", "ioredis", "lmdb", "piscina", "@earendil-works/*"],
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  metafile: true,
};

// Separate builds, so that a worker shares no chunk with the main thread, and neither has any of the report's page.
const results = await Promise.all([
  ...["main.ts", "style.css"].map((file) =>
    build({
      bundle: true,
      minify: true,
      metafile: true,
      outdir: "dist",
      entryPoints: { "report-page": `lib/batch/report/page/${file}` },
    }),
  ),
  build({
    ...shared,
    entryPoints: {
      index: "lib/index.ts",
      hosted: "lib/frontends/extension/hosted.ts",
      cli: "lib/frontends/cli/main.ts",
      detached: "lib/frontends/cli/detached.ts",
      "store-probe": "lib/store/database/probe.ts",
      "git-process": "lib/git/git-process.ts",
      "command-process": "lib/system/processes/command-process.ts",
      "file-process": "lib/worktrees/ignored/process.ts",
      "file-tasks": "lib/worktrees/ignored/tasks.ts",
    },
  }),
  build({
    ...shared,
    chunkNames: "worker-[name]-[hash]",
    entryPoints: {
      thread: "workers/thread.ts",
      threads: "workers/threads.ts",
      process: "workers/process.ts",
      watchdog: "workers/watchdog.ts",
      "empty-extension": "workers/empty-extension.ts",
    },
  }),
]);

const built = new Set(results.flatMap(({ metafile }) => Object.keys(metafile.outputs)));
for (const name of readdirSync("dist")) {
  if (name.endsWith(".js") && !built.has(`dist/${name}`)) rmSync(`dist/${name}`);
}
