// An extension that only hands over Pi's own copy of pi-ai. Pi's bundle gives that to extensions and to nobody else.
import * as ai from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function exportAi(pi: ExtensionAPI): void {
  pi.events.emit("pi-ai", ai);
}
