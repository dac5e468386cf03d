// The one reading of a provider's error. Retries, a batch's pauses and its halt all go by it.

import type { AssistantMessage, ProviderResponse } from "@earendil-works/pi-ai";
import type { ProviderFault } from "../domain/parent.ts";
import type { Ai } from "../shared/pi.ts";

/** To be sent away for longer than this is to be out of allowance. */
const LONGEST_WAIT_MS = 15 * 60_000;
const UNITS_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

const TOO_LARGE = /request too large/i;
const DAILY = /per.?day|daily (limit|quota)/i;
/** These also speak of quotas and billing, so they are looked for first. */
const BRIEF = /per.?min|^throttling ?(error|exception)|^You have hit your ChatGPT usage limit\.$/i;
const NO_ACCOUNT =
  /credit balance|(out of|insufficient) (credit|balance|funds)|insufficient.?quota|usage.limit|usage_not_included|api.?key (is )?(not valid|invalid|expired)|API_KEY_INVALID|(invalid|incorrect|no) (x-)?api.?key|authentication.?(error|failed)|unauthori[sz]ed|is not configured|security token|token (is|has) expired|AccessDenied|UnrecognizedClient|could not load credentials/i;
const ALLOWANCE = /quota|limit|allowance|balance|budget|\bplan\b/i;
/** A complaint about a request quotes its tools and fields, whose names may be anything. */
const QUOTED_NAME = /'[\w.[\]-]+'|`[\w.[\]-]+`|(?<=tool call: )\S+/g;
/** Some providers answer 403 for what one prompt holds. */
const ONE_PROMPT = /moderation|flagged|content.?(policy|filter)|access the File/i;
const NO_MODEL = /unknown (model|provider)|model.not.found|model identifier is invalid/i;
const BUSY =
  /rate.?limit|too many (requests|connections)|overloaded|throttl|resource.?exhausted|high demand|at capacity|server.?busy|slow.?down/i;
const NO_SERVER = /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH/;
const BROKEN = /terminated|time.?out|timed out|closed|\bended\b|reset|abort|cancel|socket|connection (error|lost)/i;

export function readFault(message: AssistantMessage, response: ProviderResponse | undefined, ai: Ai): ProviderFault {
  const words = message.errorMessage ?? "";
  // An error in mid-stream follows a 200, and some adapters give the status only in their words.
  const status = response && response.status >= 400 ? response.status : statusIn(words);
  const text = !status || status === 400 || status === 422 ? words.replace(QUOTED_NAME, "") : words;
  // Gemini names a delay of seconds even when the quota is the day's.
  const waitMs = /PerDay/.test(text) ? longOnly(delayIn(text)) : (retryAfterMs(response) ?? delayIn(text));
  // pi-ai will retry any 429, unless its words are those of a spent allowance.
  const isSpent = (): boolean => !ai.isRetryableAssistantError({ ...message, errorMessage: `429 ${text}` });
  const kind = (): ProviderFault["kind"] => {
    if (TOO_LARGE.test(text)) return "request";
    const isBusy = status === 429 || status === 529 || ((!status || status >= 500) && BUSY.test(text));
    if (isBusy && (longOnly(waitMs) || (DAILY.test(text) && waitMs === undefined))) return "account";
    if (isBusy && BRIEF.test(text)) return "wait";
    if (ai.isContextOverflow(message)) return "overflow";
    if (status === 401 || status === 402 || NO_ACCOUNT.test(text)) return "account";
    if (status === 403) return ONE_PROMPT.test(text) ? "request" : "account";
    // A limit that names its own end is brief, though it may link to a page about billing.
    if (isBusy && delayIn(text)) return "wait";
    if ((isBusy || (!status && ALLOWANCE.test(text))) && isSpent()) return "account";
    if (status === 404 || NO_MODEL.test(text)) return "model";
    if (!status && NO_SERVER.test(text)) return "unreachable";
    return isBusy ? "wait" : "other";
  };
  return { kind: kind(), waitMs };
}

/** A WebSocket has no response. Codex puts the status and the reset time in an event, of which pi-ai keeps the words. */
export function responseIn(event: unknown): ProviderResponse | undefined {
  const { type, status, headers, error } = (event ?? {}) as Partial<ProviderResponse> & {
    type?: string;
    error?: { resets_at?: number };
  };
  if (type !== "error" || typeof status !== "number") return undefined;
  const reset = error?.resets_at ? { "retry-after": new Date(error.resets_at * 1000).toUTCString() } : undefined;
  return { status, headers: { ...headers, ...reset } };
}

/** Whether the stream broke, as against the provider saying no in it. */
export function isBrokenStream({ errorMessage = "" }: AssistantMessage): boolean {
  return BROKEN.test(errorMessage) && !BUSY.test(errorMessage) && !ALLOWANCE.test(errorMessage);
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
