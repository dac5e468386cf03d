// The open task and the filter are kept in the address, so that a view can be shared and Back undoes it.

export interface View {
  /** The open task's key. */
  task?: string;
  /** The name of the group to which the table is narrowed. */
  only?: string;
  search?: string;
}

function currentView(): View {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address of the current view with these changes. */
function addressOf(changes: View): string {
  const parts = Object.entries({ ...currentView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts as [string, string][])}`;
}

/** A step that is replaced, such as each letter of a search, gets no entry of its own in the history. */
export function go(changes: View, how: "pushState" | "replaceState" = "pushState"): void {
  history[how](null, "", addressOf(changes));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Calls the listener now, and whenever the address changes. */
export function onView(listener: (view: View) => void): void {
  addEventListener("popstate", () => listener(currentView()));
  listener(currentView());
}
