// Classifies a provider's error. Retries, and a batch's decisions to pause or halt, all use this classification.

import type { AssistantMessage, ProviderResponse } from "@earendil-works/pi-ai";
import type { ProviderFault } from "../../domain/parent.ts";
import type { Ai } from "../../shared/pi/sdk.ts";

/** If a provider asks us to wait longer than this, the account's quota is treated as exhausted. */
const LONGEST_WAIT_MS = 15 * 60_000;
const UNITS_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

const TOO_LARGE = /request too large/i;
const DAILY = /per.?day|daily (limit|quota)/i;
/** Short rate limits. Their messages also mention quotas and billing, so this is tested before the account patterns. */
const SHORT_RATE_LIMIT = /per.?min|^throttling ?(error|exception)|^You have hit your ChatGPT usage limit\.$/i;
const ACCOUNT_PROBLEM =
  /credit balance|(out of|insufficient) (credit|balance|funds)|insufficient.?quota|usage.limit|usage_not_included|api.?key (is )?(not valid|invalid|expired)|API_KEY_INVALID|(invalid|incorrect|no) (x-)?api.?key|authentication.?(error|failed)|unauthori[sz]ed|is not configured|security token|token (is|has) expired|AccessDenied|UnrecognizedClient|could not load credentials/i;
const QUOTA = /quota|limit|allowance|balance|budget|\bplan\b/i;
/** A validation error quotes tool and field names, which could match the other patterns by accident. */
const QUOTED_NAME = /'[\w.[\]-]+'|`[\w.[\]-]+`|(?<=tool call: )\S+/g;
/** Some providers answer 403 because of one prompt's content, which is not a problem with the account. */
const PROMPT_REJECTED = /moderation|flagged|content.?(policy|filter)|access the File/i;
const NO_MODEL = /unknown (model|provider)|model.not.found|model identifier is invalid/i;
const BUSY =
  /rate.?limit|too many (requests|connections)|overloaded|throttl|resource.?exhausted|high demand|at capacity|server.?busy|slow.?down/i;
const NO_SERVER = /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH/;
const BROKEN = /terminated|time.?out|timed out|closed|\bended\b|reset|abort|cancel|socket|connection (error|lost)/i;

export function readFault(message: AssistantMessage, response: ProviderResponse | undefined, ai: Ai): ProviderFault {
  const errorText = message.errorMessage ?? "";
  // An error in mid-stream follows a 200, and some adapters give the status only in the error's text.
  const status = response && response.status >= 400 ? response.status : statusIn(errorText);
  const text = !status || status === 400 || status === 422 ? errorText.replace(QUOTED_NAME, "") : errorText;
  // Gemini suggests a delay of seconds even when a daily quota is exhausted.
  const waitMs = /PerDay/.test(text) ? longOnly(delayIn(text)) : (retryAfterMs(response) ?? delayIn(text));
  return { kind: kindOf({ message, status, text, waitMs }, ai), waitMs };
}

interface Evidence {
  message: AssistantMessage;
  status: number | undefined;
  text: string;
  waitMs: number | undefined;
}

/** The first rule that matches decides, so their order matters. */
function kindOf({ message, status, text, waitMs }: Evidence, ai: Ai): ProviderFault["kind"] {
  if (TOO_LARGE.test(text)) return "request";
  const mayBeServersFault = !status || status >= 500;
  const isBusy = status === 429 || status === 529 || (mayBeServersFault && BUSY.test(text));
  const isLongWait = waitMs === undefined ? DAILY.test(text) : waitMs > LONGEST_WAIT_MS;
  if (isBusy && isLongWait) return "account";
  if (isBusy && SHORT_RATE_LIMIT.test(text)) return "wait";
  if (ai.isContextOverflow(message)) return "overflow";
  if (status === 401 || status === 402 || ACCOUNT_PROBLEM.test(text)) return "account";
  if (status === 403) return PROMPT_REJECTED.test(text) ? "request" : "account";
  // A rate limit that states a delay is temporary, even if its message links to a billing page.
  if (isBusy && delayIn(text)) return "wait";
  const mayBeQuota = isBusy || (!status && QUOTA.test(text));
  // pi-ai treats any 429 as retryable, unless its text describes an exhausted quota.
  if (mayBeQuota && !ai.isRetryableAssistantError({ ...message, errorMessage: `429 ${text}` })) return "account";
  if (status === 404 || NO_MODEL.test(text)) return "model";
  if (!status && NO_SERVER.test(text)) return "unreachable";
  return isBusy ? "wait" : "other";
}

/** Over a WebSocket, Codex sends the status and reset time in an event, of which pi-ai keeps only the text. */
export function responseIn(event: unknown): ProviderResponse | undefined {
  const { type, status, headers, error } = (event ?? {}) as Partial<ProviderResponse> & {
    type?: string;
    error?: { resets_at?: number };
  };
  if (type !== "error" || typeof status !== "number") return undefined;
  const reset = error?.resets_at ? { "retry-after": new Date(error.resets_at * 1000).toUTCString() } : undefined;
  return { status, headers: { ...headers, ...reset } };
}

/** Whether the connection failed, as opposed to the provider sending a refusal in the stream. */
export function isBrokenStream({ errorMessage = "" }: AssistantMessage): boolean {
  return BROKEN.test(errorMessage) && !BUSY.test(errorMessage) && !QUOTA.test(errorMessage);
}

function longOnly(waitMs: number | undefined): number | undefined {
  return waitMs && waitMs > LONGEST_WAIT_MS ? waitMs : undefined;
}

function statusIn(text: string): number | undefined {
  return Number(/(?:^|API error \(|\\?"code\\?": ?)([45]\d\d)\b/.exec(text)?.[1]) || undefined;
}

/** `Retry-After` is either seconds or a date. */
function retryAfterMs(response: ProviderResponse | undefined): number | undefined {
  const { "retry-after-ms": ms, "retry-after": text = "" } = response?.headers ?? {};
  return [Number(ms), text ? Number(text) * 1000 : Number.NaN, Date.parse(text) - Date.now()].find(Number.isFinite);
}

/** As in "Try again in ~90 min", "retry in 1m12.5s" and "Server requested 7200s retry delay". */
function delayIn(text: string): number | undefined {
  const [, phrase] =
    /(?:(?:try again|retry) (?:in|after) ~?|requested )((?:\d[\d.]* ?(?:ms|[smh]))+)/i.exec(text) ?? [];
  const parts = [...(phrase ?? "").toLowerCase().matchAll(/([\d.]+) ?(ms|[smh])/g)];
  return parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNITS_MS[unit] ?? 0), 0) || undefined;
}
