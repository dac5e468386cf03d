import { dirname } from "node:path";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { accessTo, inOrder } from "./access.ts";

const DEVICES = '(regex #"^/dev/(null|zero|tty|ttys[0-9]+|ptmx|dtracehelper|fd/[0-9]+)$")';
/** Apple's `mktemp` and `xcrun` ignore TMPDIR, and use these names in the user's temporary folder. */
const SYSTEM_TEMPORARIES = '(regex #"^/private/var/folders/[^/]+/[^/]+/T/(tmp[.]|xcrun_db)")';
/** A list, because the call that reads another process's environment has no name by which to deny it. */
const SYSCTL_PREFIXES = [
  ...["hw.", "machdep.cpu.", "vm.loadavg", "net.routetable.", "sysctl.", "security.mac.lockdown_mode_state"],
  ...["kern.os", "kern.max", "kern.argmax", "kern.boottime", "kern.hostname", "kern.ngroups", "kern.version"],
  ...["kern.secure_kernel", "kern.usrstack", "kern.proc.pid.", "kern.proc.pgrp."],
];
/** Launch Services, Apple events and the keychain are left out: they start programs or hold credentials. */
const SERVICES = [
  ...["system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "bsd.dirhelper", "FSEvents"],
  ...["logd", "system.logger", "system.notification_center", "PowerManagement.control"],
  ...["trustd.agent", "SystemConfiguration.configd", "SystemConfiguration.DNSConfiguration"],
];
const BASE = [
  "(version 1) (deny default)",
  "(allow process-exec process-fork file-read* pseudo-tty ipc-posix-sem ipc-posix-shm user-preference-read)",
  "(deny process-info*) (allow process-info* (target same-sandbox)) (allow signal (target same-sandbox))",
  `(allow sysctl-read ${SYSCTL_PREFIXES.map((prefix) => `(sysctl-name-prefix "${prefix}")`).join(" ")})`,
  // Java asks for the processor's type with a write.
  '(allow sysctl-write (sysctl-name "kern.grade_cputype"))',
  `(allow mach-lookup ${SERVICES.map((name) => `(global-name "com.apple.${name}")`).join(" ")})`,
  '(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))',
  `(allow file-write* file-ioctl ${DEVICES})`,
  `(allow file-write* ${SYSTEM_TEMPORARIES})`,
  "(allow system-socket (socket-domain AF_UNIX))",
];
const NETWORK = [
  "(allow system-socket) (allow network-bind network-inbound (local ip)) (allow network-outbound (remote ip))",
  '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))',
];

/** The arguments that go between macOS's `sandbox-exec` and a command. Paths are parameters, so they need no escaping. */
export function seatbeltArguments({ rules, network }: Confinement): string[] {
  // Seatbelt cannot show one file in the place of another, so such a file is only kept from being written.
  const ordered = inOrder(rules.map((rule): AccessRule => (rule.substitute ? { ...rule, access: "read" } : rule)));
  const listed = hiddenAncestors(rules);
  const profile = [
    ...BASE,
    ...(network === "host" ? NETWORK : []),
    ...ordered.map(({ access }, at) => clausesFor(access, `(subpath (param "P${at}"))`)),
    ...listed.map((_, at) => `(allow file-read-data (literal (param "A${at}")))`),
  ];
  return [
    ...["-p", profile.join("\n")],
    ...ordered.map(({ path }, at) => `-DP${at}=${path}`),
    ...listed.map((path, at) => `-DA${at}=${path}`),
    "--",
  ];
}

/** Bun opens every folder above its working directory, so these can be listed. Their other contents stay hidden. */
function hiddenAncestors(rules: AccessRule[]): string[] {
  const found = new Set<string>();
  for (const { path } of rules.filter(({ access }) => access !== "none"))
    for (let above = dirname(path); above !== dirname(above); above = dirname(above))
      if (accessTo(above, rules) === "none") found.add(above);
  return [...found];
}

function clausesFor(access: AccessRule["access"], place: string): string {
  const reading = access === "none" ? "deny" : "allow";
  const writing = access === "write" ? "allow" : "deny";
  return [
    `(${reading} file-read-data ${place}) (${reading} network-outbound (remote unix-socket ${place}))`,
    `(${writing} file-write* ${place}) (${writing} network-bind network-inbound (local unix-socket ${place}))`,
  ].join(" ");
}
