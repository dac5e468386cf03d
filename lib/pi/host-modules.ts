import type { Sdk } from "../shared/pi/sdk.ts";

/** The running Pi's own modules. Importing them by name could load a second copy, or find none. */
export interface HostModules {
  sdk: Sdk;
  ai: typeof import("@earendil-works/pi-ai");
  tui: typeof import("@earendil-works/pi-tui");
}

let provided: HostModules | undefined;

export function provideHostModules(modules: HostModules): void {
  provided = modules;
}

/** Undefined when a program uses the library without Pi having loaded our entry. */
export function hostModules(): HostModules | undefined {
  return provided;
}
