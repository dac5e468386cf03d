const CONFIRMATION_MS = 1500;

export type Child = Node | string | false | undefined;

/** Makes an element. A string among its children is always text, and never markup. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

export function section(title: string, ...children: Child[]): HTMLElement {
  return h("section", {}, h("h2", {}, title), ...children);
}

/** A command, with a button that copies it. Where the browser allows no copying, the button selects it. */
export function command(text: string): HTMLElement {
  const code = h("code", {}, text);
  const copy = h("button", { textContent: "Copy", ariaLive: "polite" });
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // The browser has no clipboard for this page, or refuses it.
      getSelection()?.selectAllChildren(code);
      copy.textContent = "Selected";
    }
    setTimeout(() => copy.replaceChildren("Copy"), CONFIRMATION_MS);
  };
  return h("div", { className: "command" }, code, copy);
}
