import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { type HostModules, provideHostModules } from "../../pi/host-modules.ts";
import { extension } from "./register.ts";

export function startHosted(pi: ExtensionAPI, modules: HostModules): void {
  provideHostModules(modules);
  extension(pi);
}
