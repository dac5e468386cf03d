import type { Api, Model } from "@earendil-works/pi-ai";
import * as v from "valibot";
import { SubagentError } from "../../protocol/errors.ts";
import { ThinkingLevel } from "../../protocol/job.ts";
import { nearest } from "../input/suggest.ts";
import type { Parent } from "../shapes/parent.ts";
import { clip } from "../text/wording.ts";
import type { Aliases } from "./settings.ts";

/** These mean the parent's model, unless the user defines them. Agent files use "inherit". */
const PARENT_ALIASES = ["developer-model", "reviewer-model", "inherit"];

export interface ModelChoice {
  model: Model<Api>;
  /** Undefined when the reference and its aliases give no level. */
  thinking: ThinkingLevel | undefined;
}

type Catalog = Pick<Parent, "model" | "models">;

/** Resolves `provider/id`, an alias or a bare id, each with an optional `:level`. The outermost level wins. */
export function resolveModel(
  reference: string | undefined,
  source: string,
  aliases: Aliases | undefined,
  parent: Catalog,
): ModelChoice {
  const chain = new Set<string>();
  let where = source;
  let thinking: ThinkingLevel | undefined;
  for (let current = reference ?? "inherit"; ; ) {
    const { name, level } = splitLevel(current);
    if (reference !== undefined && aliases && Object.hasOwn(aliases.targets, name)) {
      current = follow(name, aliases, chain);
      where = `The alias "${name}" in ${aliases.path}`;
      thinking ??= level;
      continue;
    }
    if (PARENT_ALIASES.includes(name)) return { model: parentModel(parent), thinking: thinking ?? level };
    // An id may itself end in something that looks like a level.
    const exact = level && findModel(current, where, parent);
    const model = exact || findModel(name, where, parent);
    if (model) return { model, thinking: thinking ?? (exact ? undefined : level) };

    const choices = [...parent.models.getAvailable().map(fullName), ...Object.keys(aliases?.targets ?? {})];
    const levels = name.includes(":") ? ` Levels: ${ThinkingLevel.options.join(", ")}.` : "";
    throw new SubagentError(
      "UNKNOWN_MODEL",
      `${where} names the unknown model "${clip(current)}". Nearest: ${nearest(name, choices)}.${levels}`,
    );
  }
}

function splitLevel(reference: string): { name: string; level?: ThinkingLevel } {
  const colon = reference.lastIndexOf(":");
  const level = reference.slice(colon + 1);
  return colon > 0 && v.is(ThinkingLevel, level) ? { name: reference.slice(0, colon), level } : { name: reference };
}

function follow(name: string, { targets, path }: Aliases, chain: Set<string>): string {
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
    'Pi has no model selected. Select one with /model, or name one as "provider/model".',
  );
}

function findModel(name: string, where: string, { models, model: own }: Catalog): Model<Api> | undefined {
  if (own && fullName(own) === name) return own;
  const slash = name.indexOf("/");
  const named = slash > 0 ? models.find(name.slice(0, slash), name.slice(slash + 1)) : undefined;
  const matches = named ? [named] : models.getAll().filter(({ id }) => id === name);
  const usable = matches.filter((model) => model.provider === own?.provider || models.hasConfiguredAuth(model));
  if (matches.length === 0 || usable.length === 1) return usable[0];

  const problem = `${where} names the model "${clip(name)}"`;
  if (usable.length > 1)
    throw new SubagentError(
      "UNKNOWN_MODEL",
      `${problem}, which could be ${usable.map(fullName).join(" or ")}. Name one.`,
    );
  const providers = matches.map(({ provider }) => provider).join(" or ");
  const choices = nearest(name, models.getAvailable().map(fullName));
  throw new SubagentError(
    "UNKNOWN_MODEL",
    `${problem}, but Pi has no credentials for ${providers}. Use /login, or another model: ${choices}.`,
  );
}

function fullName({ provider, id }: Model<Api>): string {
  return `${provider}/${id}`;
}
