import type { Api, Model } from "@earendil-works/pi-ai";
import type { ModelRuntime, ResolveCliModelResult } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { ThinkingLevel } from "../../protocol/job.ts";
import type { Parent } from "../domain/parent.ts";
import { SubagentError } from "../shared/errors.ts";
import { nearest } from "../shared/input/suggest.ts";
import type { Sdk } from "../shared/pi/sdk.ts";
import { clip } from "../shared/text/wording.ts";
import { type Aliases, SHARED_FOLDER } from "./settings.ts";

/** These aliases mean the parent's model, unless the user defines them. Agent files use "inherit". */
const PARENT_ALIASES = ["developer-model", "reviewer-model", "inherit"];

interface ModelChoice {
  model: Model<Api>;
  /** Undefined when the reference and its aliases give no level. */
  thinking: ThinkingLevel | undefined;
}

export type Catalog = Pick<Parent, "model" | "models"> & { sdk: Sdk };

/** Resolves `provider/id`, an alias, a bare id or a part of one, each with an optional `:level`. The outermost level wins. */
export function resolveModel(
  reference: string | undefined,
  source: string,
  aliases: Aliases | undefined,
  catalog: Catalog,
): ModelChoice {
  const chain = new Set<string>();
  let where = source;
  let thinking: ThinkingLevel | undefined;
  for (let current = reference ?? "inherit"; ; ) {
    const { name, level } = splitLevel(current);
    if (reference !== undefined && aliases && Object.hasOwn(aliases.targets, name)) {
      current = followAlias(name, aliases, chain);
      where = `The alias "${name}" in ${aliases.path}`;
      thinking ??= level;
      continue;
    }
    if (PARENT_ALIASES.includes(name.toLowerCase()))
      return { model: parentModel(catalog), thinking: thinking ?? level };
    // An id may itself end in something that looks like a level.
    const exact = level && findModel(current, where, catalog);
    if (exact) return { model: exact, thinking };
    const model = findModel(name, where, catalog) ?? findByPart(name, where, catalog);
    if (model) return { model, thinking: thinking ?? level };
    throw unknownModel(current, where, aliases, catalog);
  }
}

function splitLevel(reference: string): { name: string; level?: ThinkingLevel } {
  const colon = reference.lastIndexOf(":");
  const level = reference.slice(colon + 1);
  return colon > 0 && v.is(ThinkingLevel, level) ? { name: reference.slice(0, colon), level } : { name: reference };
}

function followAlias(name: string, { targets, path }: Aliases, chain: Set<string>): string {
  const target = targets[name];
  if (typeof target !== "string" || !target.trim()) {
    throw new SubagentError(
      "CONFIG_ERROR",
      `${path}: modelAliases.${name} must be text, such as "provider/model:high".`,
    );
  }
  if (chain.has(name)) {
    throw new SubagentError(
      "CONFIG_ERROR",
      `${path}: the aliases ${clip([...chain].join(", "))} lead in a circle. Point one at a model.`,
    );
  }
  chain.add(name);
  return target.trim();
}

function parentModel({ model }: Catalog): Model<Api> {
  if (model) return model;
  throw new SubagentError(
    "UNKNOWN_MODEL",
    'Pi has no model selected. In Pi, use /login and /model, or name one as "provider/model".',
  );
}

function findModel(name: string, where: string, catalog: Catalog): Model<Api> | undefined {
  const { models, model: own } = catalog;
  if (own && fullName(own) === name) return own;
  const usable = named(name, catalog).filter(
    (model) => model.provider === own?.provider || models.hasConfiguredAuth(model),
  );
  const choice = usable.length > 1 ? usable.find(({ provider }) => provider === own?.provider) : usable[0];
  if (choice || usable.length === 0) return choice;
  throw new SubagentError(
    "UNKNOWN_MODEL",
    `${where} names the model "${clip(name)}", which could be ${usable.map(fullName).join(" or ")}. Name one.`,
  );
}

function named(name: string, { models }: Catalog): Model<Api>[] {
  const slash = name.indexOf("/");
  const model = slash > 0 ? models.find(name.slice(0, slash), name.slice(slash + 1)) : undefined;
  return model ? [model] : models.getAll().filter(({ id }) => id === name);
}

function findByPart(name: string, where: string, catalog: Catalog): Model<Api> | undefined {
  for (const spelling of spellingsOf(name)) {
    const model = closestModel(spelling, where, catalog);
    if (model) return model;
  }
  return undefined;
}

/** Claude Code writes `sonnet[1m]` for a longer context, and Copilot `Claude Sonnet 4.5 (copilot)`. */
function spellingsOf(name: string): string[] {
  const bare = name.replace(/\[\d+m\]$| \([^()]*\)$/i, "");
  const hyphenated = bare.replace(/\s+/g, "-");
  return [...new Set([hyphenated, ...(bare === hyphenated ? [] : [hyphenated.replaceAll(".", "-"), bare])])];
}

/** Matches a partial name among the available models, as `pi --model` does. The parent's provider breaks a tie. */
function closestModel(name: string, where: string, { models, model: own, sdk }: Catalog): Model<Api> | undefined {
  const among = (choices: Model<Api>[]): ResolveCliModelResult => {
    const modelRuntime = { getModels: () => choices, hasConfiguredAuth: () => true } as unknown as ModelRuntime;
    const { model, ...rest } = sdk.resolveCliModel({ cliModel: name, modelRuntime });
    // Pi invents a model for an id that its provider does not list. That would hide a typo, so it is discarded.
    return { ...rest, model: choices.find((choice) => choice === model) };
  };
  const usable = models.getAvailable();
  const { model, error } = among(usable);
  if (!error?.includes("ambiguous")) return model;
  const ownChoice = among(usable.filter(({ provider }) => provider === own?.provider)).model;
  if (ownChoice) return ownChoice;
  throw new SubagentError(
    "UNKNOWN_MODEL",
    `${where} names the model "${clip(name)}", which several providers have. Name one, or say which it means in modelAliases.`,
  );
}

function unknownModel(reference: string, where: string, aliases: Aliases | undefined, catalog: Catalog): SubagentError {
  const { name } = splitLevel(reference);
  const choices = nearest(name, [
    ...catalog.models.getAvailable().map(fullName),
    ...Object.keys(aliases?.targets ?? {}),
  ]);
  const providers = named(name, catalog).map(({ provider }) => provider);
  const levels = name.includes(":") ? ` Levels: ${ThinkingLevel.options.join(", ")}.` : "";
  const problem =
    providers.length > 0
      ? `the model "${clip(name)}", but Pi has no credentials for ${providers.join(" or ")}. Use /login, or another model: ${choices}.`
      : `the unknown model "${clip(reference)}". Nearest: ${choices}.${levels}`;
  const settings = aliases?.path ?? `${SHARED_FOLDER}/settings.json`;
  return new SubagentError(
    "UNKNOWN_MODEL",
    `${where} names ${problem} To give that name a meaning, add it to modelAliases in ${settings}.`,
  );
}

function fullName({ provider, id }: Model<Api>): string {
  return `${provider}/${id}`;
}
