// Finds the values of the credentials, so that they can be masked.
import type { Api, Model } from "@earendil-works/pi-ai";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { within } from "../shared/async.ts";
import { addSecrets } from "../shared/text/secrets.ts";
import { findCredentials, readCredentialFiles } from "./credentials.ts";
import type { Installation } from "./installation.ts";

const SECRET_NAME = /(key|token|secret|password|authorization|key_id|token_bedrock)$|^(access|refresh)$/i;
const FIELD = /"([\w-]+)"\s*:\s*"([^"\\]*)"/g;
const VARIABLE = /\$\{?(\w+)/g;
/** A command, a path, an address, the name of a variable, or a phrase. */
const NO_KEY = /^[!~]|^\.*\/[\w.-]+\/|^\w+:\/\/|^[A-Z]+(_[A-Z\d]+)+$|\s/;
/** The runs of a batch that start within this time share one search. */
const FRESH_MS = 1000;
/** A provider that is slow to give its key must not hold up a launch. */
const PROVIDER_WAIT_MS = 2000;

interface Learnt {
  search?: { startedAt: number; done: Promise<void> };
  /** Each provider is asked once, since it may run a command for its key. */
  providers: Map<string, Promise<unknown>>;
}

const learnt = new WeakMap<ModelRegistry, Learnt>();

/** Learns the keys in Pi's files and in the environment, and those that the providers of these models get elsewhere. */
export async function learnKeys(installation: Installation, models: ModelRegistry, used: Model<Api>[]): Promise<void> {
  const state: Learnt = learnt.get(models) ?? { providers: new Map() };
  learnt.set(models, state);
  if (!state.search || performance.now() - state.search.startedAt > FRESH_MS)
    state.search = { startedAt: performance.now(), done: learnStoredKeys(installation, models) };
  // A login's tokens are in Pi's files, and asking for one could use up its refresh token.
  const asked = used.filter((model) => !models.isUsingOAuth(model)).map(({ provider }) => provider);
  for (const provider of asked) {
    if (state.providers.has(provider)) continue;
    const answered = models.getApiKeyForProvider(provider).then((key) => addSecrets(key ? [key] : []));
    state.providers.set(provider, within(PROVIDER_WAIT_MS, answered));
  }
  await Promise.all([state.search.done, ...asked.map((provider) => state.providers.get(provider))]);
}

export async function learnStoredKeys(installation: Installation, models: ModelRegistry): Promise<void> {
  const { files, variables } = await findCredentials(installation, models);
  const registered = models.getRegisteredProviderIds().map((id) => {
    const { apiKey, headers } = models.getRegisteredProviderConfig(id) ?? {};
    return JSON.stringify({ apiKey, headers });
  });
  const texts = await readCredentialFiles(files);
  const fields = [...[...registered, ...texts].join().matchAll(FIELD)];
  const values = [
    ...fields.flatMap(([, name = "", value = ""]) => (SECRET_NAME.test(name) ? valuesOf(value) : [])),
    ...variables.flatMap((name) => (SECRET_NAME.test(name) ? (process.env[name] ?? []) : [])),
  ];
  const keys = values.map((value) => value.trim().replace(/^(Bearer|Basic|Token) +/i, ""));
  addSecrets(keys.filter((key) => !NO_KEY.test(key)));
}

/** A setting holds a key, or names the variables that do. */
function valuesOf(setting: string): string[] {
  if (setting.startsWith("!")) return [];
  const names = [...setting.matchAll(VARIABLE)].map(([, name = ""]) => name);
  return names.length > 0 ? names.flatMap((name) => process.env[name] ?? []) : [process.env[setting] ?? setting];
}
