// Where Pi and its providers keep credentials.
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { ignore } from "../shared/errors.ts";
import type { Installation } from "./installation.ts";

/** Pi's files of credentials, and the two configuration files in which a user may write a key. */
const FILES = ["auth.json", "oauth.json", "mcp-auth.json", "models.json", "mcp.json"];
/** Providers read these through their own SDKs, so Pi does not list them as keys. */
const CLOUD_KEYS = /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK|CONTAINER_\w+)$/;
const FILE_VARIABLES = [
  "GOOGLE_APPLICATION_CREDENTIALS",
  "AWS_WEB_IDENTITY_TOKEN_FILE",
  "ANTHROPIC_IDENTITY_TOKEN_FILE",
];
/** A configured command or address may name these, and they are no secret. */
const ORDINARY = /^(HOME|PATH|USER|PWD|SHELL|TMPDIR|XDG_\w+)$/;
/** A shorter value, such as a local server's dummy key, may be another variable's by chance. */
const SHORTEST_KEY = 12;

export interface Credentials {
  files: string[];
  variables: string[];
}

export async function findCredentials({ agentDir, ai }: Installation, models: ModelRegistry): Promise<Credentials> {
  const { env } = process;
  const files = [...new Set([agentDir, join(homedir(), ".pi/agent")])].flatMap((home) =>
    FILES.map((name) => join(home, name)),
  );
  const { findEnvKeys } = (await ai()) as unknown as typeof import("@earendil-works/pi-ai/compat");
  const providers = new Set(models.getAll().map(({ provider }) => provider));
  const registered = models.getRegisteredProviderIds().map((id) => {
    const { apiKey, headers } = models.getRegisteredProviderConfig(id) ?? {};
    return JSON.stringify([apiKey, headers]);
  });
  const configured = [...registered, ...(await readCredentialFiles(files))].join();
  const named = [
    ...[...providers].flatMap((provider) => findEnvKeys(provider) ?? []),
    ...[...configured.matchAll(/(?:\$\{?|"apiKey"\s*:\s*")(\w+)/g)].flatMap(([, name = ""]) =>
      ORDINARY.test(name) ? [] : name,
    ),
  ];
  const keys = named.flatMap((name) => env[name] ?? []).filter((key) => key.length >= SHORTEST_KEY);
  const isSecret = (name: string): boolean =>
    named.includes(name) || CLOUD_KEYS.test(name) || keys.some((key) => env[name]?.includes(key));
  return {
    files: [...files, ...FILE_VARIABLES.flatMap((name) => env[name] || [])],
    variables: Object.keys(env).filter(isSecret),
  };
}

/** Most of these files do not exist, and Pi has no key from one that cannot be read. */
export function readCredentialFiles(files: string[]): Promise<(string | undefined)[]> {
  return Promise.all(files.map((file) => readFile(file, "utf8").catch(ignore)));
}
