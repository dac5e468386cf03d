type Child = Node | string | false | undefined;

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

/** A command, with a button that copies it. */
export function command(text: string): HTMLElement {
  const copy = h("button", { textContent: "Copy" });
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => copy.replaceChildren("Copied"));
  return h("div", { className: "command" }, h("code", {}, text), copy);
}
