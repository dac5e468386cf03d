import type { AccessRule, Confinement } from "../../protocol/sandbox.ts";
import { inOrder } from "./access.ts";

const DEVICES = '(regex #"^/dev/(null|zero|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+)$")';

/** The arguments that go between macOS's `sandbox-exec` and a command. Paths are parameters, so they need no escaping. */
export function seatbeltArguments({ rules, network }: Confinement): string[] {
  const ordered = inOrder(rules);
  const profile = [
    "(version 1) (allow default) (deny file-write*)",
    `(allow file-write* ${DEVICES})`,
    network === "host" ? "" : "(deny network* (local ip)) (deny network* (remote ip))",
    ...ordered.map(({ access }, at) => clausesFor(access, `(subpath (param "P${at}"))`)),
  ];
  return ["-p", profile.join("\n"), ...ordered.map(({ path }, at) => `-DP${at}=${path}`), "--"];
}

function clausesFor(access: AccessRule["access"], place: string): string {
  const [reading, writing] = [access !== "none", access === "write"].map((may) => (may ? "allow" : "deny"));
  return `(${reading} file-read-data ${place}) (${reading} network-outbound (remote unix-socket ${place})) (${writing} file-write* ${place})`;
}
