// What Apple's sandbox allows is undocumented and changes with releases, so each property is tried on the user's Mac.

import { mkdir, mkdtemp, realpath, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import type { AccessRule } from "../../../protocol/sandbox.ts";
import { confine } from "./command.ts";

const DEADLINE_MS = 20_000;
/** Asks sysctl (202) for KERN_PROCARGS2 (1, 49). Its own process must be readable, or a refusal would prove nothing. */
const ENVIRONMENT_IS_HIDDEN = `
sub readable {
  my ($name, $buffer, $size) = (pack("i3", 1, 49, shift), "x" x 262144, pack("Q", 262144));
  syscall(202, $name, 3, $buffer, $size, 0, 0) == 0
}
exit(readable($$) && !readable($ARGV[0]) ? 0 : 1)`;

/** Each script exits with 0 if its property holds. */
const PROPERTIES = {
  "hidden files cannot be read": "cat ../../Probe.app/Contents/Info.plist && ! cat ../secret",
  "Pi cannot be signalled": 'kill -0 $$ && ! kill -0 "$PI_PID"',
  "Pi's environment cannot be read": '/usr/bin/perl -e "$ENVIRONMENT_IS_HIDDEN" "$PI_PID"',
  '"open" starts no program': "test -x /usr/bin/open && ! /usr/bin/open -g ../../Probe.app",
  '"mktemp" works': 'made=$(mktemp -d) && touch "$made/file" && rm -r "$made"',
  'the folders above a worktree can be opened, as "bun run" needs': "ls ..",
};
const PLIST = `<plist version="1.0"><dict>
<key>CFBundleExecutable</key><string>Probe</string><key>LSBackgroundOnly</key><true/>
</dict></plist>`;

/** Resolves to the properties that could not be proved. */
export async function unprovenProperties(program: string): Promise<string[]> {
  const root = await realpath(await mkdtemp(join(tmpdir(), "subagent-probe-")));
  try {
    const cwd = join(root, "hidden/work");
    await mkdir(cwd, { recursive: true });
    await writeFile(join(root, "hidden/secret"), "");
    await makeEmptyApp(join(root, "Probe.app"));
    const rules: AccessRule[] = [
      { path: join(root, "hidden"), access: "none" },
      { path: cwd, access: "write" },
    ];
    const env = { PATH: "/usr/bin:/bin", TMPDIR: cwd, PI_PID: `${process.pid}`, ENVIRONMENT_IS_HIDDEN };
    const unproven: string[] = [];
    for (const [property, script] of Object.entries(PROPERTIES)) {
      const { file, args, ...options } = confine(
        { file: "/bin/sh", args: ["-c", script], cwd, env },
        { launcher: [program], rules, overlays: [], network: "host", env: {} },
      );
      const { failed } = await execa(file, args, { ...options, extendEnv: false, timeout: DEADLINE_MS, reject: false });
      if (failed) unproven.push(property);
    }
    return unproven;
  } finally {
    await rm(root, { recursive: true, force: true });
  }
}

async function makeEmptyApp(path: string): Promise<void> {
  await mkdir(join(path, "Contents/MacOS"), { recursive: true });
  await writeFile(join(path, "Contents/Info.plist"), PLIST);
  await writeFile(join(path, "Contents/MacOS/Probe"), "#!/bin/sh\n", { mode: 0o755 });
}
