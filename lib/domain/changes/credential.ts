import { oneLine } from "../../shared/text/plain.ts";
import { listed } from "../../shared/text/wording.ts";
import { shortId } from "../views.ts";

export const CREDENTIAL_WARNING = "Its changes contain a credential";

/** Why a run's changes are held back, and how to go on. */
export function credentialWarning(id: string, places: string[]): string {
  const state =
    "so they are on no branch and cannot be applied. The work is kept, and its patch has the credential masked";
  const remedy = `subagents continue ${shortId(id)} "Remove the credential from your changes"`;
  return `${CREDENTIAL_WARNING}, in ${oneLine(listed(places))}, ${state}. To go on: ${remedy}`;
}
