import { Ajv, type ErrorObject, type FuncKeywordDefinition, type Options } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import formats from "ajv-formats";
import { messageOf, SubagentError } from "../errors.ts";

type JsonSchema = Record<string, unknown>;

/** Says what is wrong with a value, field by field, or returns undefined for a valid one. */
export type Validator = (value: unknown) => string | undefined;

const SHAPING_KEYWORDS = ["type", "$ref", "anyOf", "oneOf", "allOf", "const", "enum"];
const MAX_ERRORS_SHOWN = 10;
const OPTIONS: Options = {
  strict: false,
  allErrors: true,
  logger: false,
  inlineRefs: false,
  code: { optimize: false, regExp: Object.assign(compilePattern, { code: "compilePattern" }) },
};

/** Ajv's own keyword wants an exact quotient, and in binary 19.99 / 0.01 is 1998.9999999999998. */
const MULTIPLE_OF: FuncKeywordDefinition = {
  keyword: "multipleOf",
  type: "number",
  errors: false,
  error: { message: ({ schema }) => `must be multiple of ${schema}` },
  validate(step: number, value: number) {
    if (Number.isInteger(step)) return value % step === 0;
    const quotient = value / step;
    return Math.abs(quotient - Math.round(quotient)) <= 4 * Number.EPSILON * Math.abs(quotient);
  },
};

/** One Ajv instance for each dialect, cached so that its meta-schema is compiled only once. */
const checkers = new Map<unknown, Ajv>();

/** Compiles a validator. Throws INVALID_SCHEMA if the argument is not a usable JSON Schema. */
export function compileSchema(schema: JsonSchema): Validator {
  checkSchema(schema);
  try {
    const ajv = new (dialectOf(schema))({ ...OPTIONS, validateSchema: false });
    ajv.removeKeyword("multipleOf").addKeyword(MULTIPLE_OF);
    const validate = formats.default(ajv).compile(bodyOf(schema));
    return (value) => (validate(value) ? undefined : describe(validate.errors, "the result"));
  } catch (error) {
    throw unusable(messageOf(error), { cause: error });
  }
}

function checkSchema(schema: JsonSchema): void {
  if (!SHAPING_KEYWORDS.some((keyword) => keyword in schema)) {
    throw unusable(`give it one of ${SHAPING_KEYWORDS.join(", ")}`);
  }
  const Dialect = dialectOf(schema);
  const checker = checkers.get(Dialect) ?? new Dialect(OPTIONS);
  checkers.set(Dialect, checker);
  if (!checker.validateSchema(bodyOf(schema))) throw unusable(describe(checker.errors?.slice(0, 1), "the schema"));
}

/**
 * JSON Schema asks for JavaScript's Unicode syntax, but generators copy a pattern from the program as it is. So Python's
 * spellings and needless escapes are translated, and `[\w-.]` gets JavaScript's older, looser syntax.
 */
function compilePattern(pattern: string): RegExp {
  const source = pattern.replace(/\\.|\(\?P</gsu, (token) => {
    const respelled = { "\\A": "^", "\\Z": "$", "(?P<": "(?<" }[token];
    return respelled ?? (/^\\[ !-/:-@[-`{-~]$/.test(token) ? `\\x${token.charCodeAt(1).toString(16)}` : token);
  });
  try {
    return new RegExp(source, "u");
  } catch (error) {
    // The older syntax would read an escape such as \p{L} as plain letters.
    if (/\\[^bBcdDfknrsStuvwWx\d]|\\u\{/.test(source)) throw error;
    return new RegExp(source);
  }
}

function dialectOf({ $schema }: JsonSchema): typeof Ajv {
  if (String($schema).includes("draft-0")) return Ajv;
  return String($schema).includes("2019-09") ? Ajv2019 : Ajv2020;
}

/** Strips `$schema`, since the dialect is already chosen, and `$async`, which would make every value look valid. */
function bodyOf({ $schema, $async, ...body }: JsonSchema): JsonSchema {
  return body;
}

function describe(errors: ErrorObject[] | null | undefined, root: string): string {
  return (errors ?? [])
    .slice(0, MAX_ERRORS_SHOWN)
    .map(({ instancePath, message, params }) => {
      const detail = params.additionalProperty ?? params.allowedValues ?? params.allowedValue;
      return `${instancePath || root} ${message}${detail === undefined ? "" : `: ${JSON.stringify(detail)}`}`;
    })
    .join("; ");
}

function unusable(reason: string, options?: ErrorOptions): SubagentError {
  return new SubagentError("INVALID_SCHEMA", `outputSchema is not a usable JSON Schema: ${reason}.`, options);
}
