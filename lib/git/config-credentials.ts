// Recognises the credentials in git's settings.

import type { Confinement } from "../../protocol/sandbox.ts";
import { realPath } from "../shared/paths.ts";
import { accessTo } from "../system/sandbox/access.ts";

const CREDENTIAL_KEY = /^http\.(.*\.)?extraheader$|(token|password|secret|api-?key|(?<!ask)pass)$/i;
/** A helper that prints a password which is written in it. One that names a variable has none. */
const INLINE_PASSWORD = /password=["']?[^\s"'$]/i;
/** A user and a password, or a token in the place of the user. */
const URL_CREDENTIAL = /(?<=:\/\/)[^\s/:@]*:[^\s/]*@|(?<=https?:\/\/)[^\s/:@]{20,}@/gi;

/** The settings without those that are a credential, and with none in any URL. */
export function withoutCredentials<T extends { key: string; value: string | undefined }>(settings: T[]): T[] {
  return settings.flatMap((setting) => {
    const { key, value } = setting;
    if (CREDENTIAL_KEY.test(key) && !key.startsWith("alias.")) return [];
    if (key.startsWith("credential.") && INLINE_PASSWORD.test(value ?? "")) return [];
    // Without its proxy, git would have no network.
    if (key.endsWith(".proxy")) return setting;
    return { ...setting, key: withPlainUrls(key), value: value && withPlainUrls(value) };
  });
}

export function withPlainUrls(text: string): string {
  return text.replace(URL_CREDENTIAL, "");
}

/** Whether the sandbox hides this configuration file. A copy of its settings must then have no credential either. */
export function isHiddenBy(sandbox: Confinement, file: string): boolean {
  return accessTo(realPath(file), sandbox.rules) === "none";
}
