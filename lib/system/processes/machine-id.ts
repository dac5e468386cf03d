import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { ignore } from "../../shared/errors.ts";
import { windowsProgram } from "./search-path.ts";

const DEADLINE_MS = 5000;
const QUERIES: Partial<Record<NodeJS.Platform, [file: string, ...args: string[]]>> = {
  darwin: ["/usr/sbin/ioreg", "-rd1", "-c", "IOPlatformExpertDevice"],
  win32: [windowsProgram("reg.exe"), "query", "HKLM\\SOFTWARE\\Microsoft\\Cryptography", "/v", "MachineGuid"],
};

/** The operating system's ID for this machine. Undefined if it cannot be read for any reason, as in many containers. */
export async function machineId(): Promise<string | undefined> {
  const [file, ...args] = QUERIES[process.platform] ?? [];
  if (!file) return (await readFile("/etc/machine-id", "utf8").catch(ignore))?.trim() || undefined;
  const answer = await promisify(execFile)(file, args, { timeout: DEADLINE_MS, windowsHide: true }).catch(ignore);
  return /(?:IOPlatformUUID|MachineGuid)\b.*?([\da-f-]{36})/i.exec(answer?.stdout ?? "")?.[1];
}
