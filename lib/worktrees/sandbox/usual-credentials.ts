// The credentials that a sandbox hides with no settings. `allowRead` and `allowEnv` give one back.

import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { ignore } from "../../shared/errors.ts";

const IN_HOME = [
  ...[".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache", ".password-store", ".pgpass", ".my.cnf"],
  ...[".aws", ".azure", ".kube", ".oci", ".vault-token", ".terraform.d/credentials.tfrc.json", ".docker/config.json"],
  ...[".pypirc", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".composer/auth.json"],
  ...[".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", ".cache/huggingface/token"],
  ...[".local/share/keyrings", ".cache/git/credential", "Library/Keychains"],
];
const IN_CONFIG = [
  ...["gh", "hub", "glab-cli", "github-copilot", "git/credentials", "gcloud", "doctl", "op", "rclone", "sops"],
  ...["containers/auth.json", "composer/auth.json", "pypoetry/auth.toml"],
];
const NAMED_BY = ["KUBECONFIG", "NETRC", "AWS_SHARED_CREDENTIALS_FILE", "GNUPGHOME", "GH_CONFIG_DIR"];
/** These also name a registry or a mirror, so they are hidden only if they hold a credential. */
const REGISTRY_SETTINGS = [
  ...[".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".bundle/config", ".condarc"],
  ...[".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml", ".m2/settings.xml", ".gradle/gradle.properties"],
];
/** A value that names a variable is no credential. */
const CREDENTIAL_SETTING = /(token|password|secret|_auth|authident)["']?\s*[=:>]\s*["']?[^\s"'$]/i;
const REMOTE_URL_WITH_PASSWORD = /:\/\/[^\s/:@]*:[^\s/@]+@(?!localhost\b|127\.0\.0\.1\b)/;
const SECRET_NAME = /(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|API_?KEY)(_|$)|_(KEY|PAT|PASS|AUTH)$/i;

export async function usualCredentialFiles(): Promise<string[]> {
  const { env } = process;
  const home = homedir();
  const settings = [
    ...REGISTRY_SETTINGS.map((name) => join(home, name)),
    ...[env.NPM_CONFIG_USERCONFIG, env.npm_config_userconfig].flatMap((path) => path || []),
  ];
  const found = await Promise.all(settings.map(ifItHoldsCredential));
  return [
    ...IN_HOME.map((name) => join(home, name)),
    ...IN_CONFIG.flatMap((name) => [
      join(home, ".config", name),
      resolve(home, env.XDG_CONFIG_HOME || ".config", name),
    ]),
    ...NAMED_BY.flatMap((name) => env[name]?.split(":") ?? []).filter((path) => /^\/(?!dev\/)/.test(path)),
    ...found.flat(),
  ];
}

export function usualCredentialVariables(): string[] {
  const isCredential = (name: string, value = ""): boolean => {
    if (name === "SSH_AUTH_SOCK" || SECRET_NAME.test(name)) return true;
    // Without its proxy, a command would have no network.
    return REMOTE_URL_WITH_PASSWORD.test(value) && !/_proxy$/i.test(name);
  };
  return Object.keys(process.env).filter((name) => isCredential(name, process.env[name]));
}

async function ifItHoldsCredential(file: string): Promise<string[]> {
  // What this process cannot read, a sandboxed command cannot either.
  const text = (await readFile(file, "utf8").catch(ignore)) ?? "";
  return CREDENTIAL_SETTING.test(text) || REMOTE_URL_WITH_PASSWORD.test(text) ? [file] : [];
}
