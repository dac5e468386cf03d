import type { World } from "../../test/support/world.ts";

/** The demo's sample project: a tiny shop with a fault in each file. */
export const FILES = {
  "src/cart.js": "export const total = (items) =>\n  items.reduce((sum, item) => sum + item.price);\n",
  "src/discount.js": "export const discounted = (price, percent) =>\n  price - price * percent;\n",
  "src/stock.js": "export const inStock = (product) =>\n  product.count >= 0;\n",
};

export const FINDINGS: Record<keyof typeof FILES, string> = {
  "src/cart.js": "reduce has no initial value, so the sum starts from the first item and not from 0.",
  "src/discount.js": "percent is never divided by 100, so 10 percent off gives a negative price.",
  "src/stock.js": "A count of 0 passes as in stock; the test should be > 0.",
};

export function createProject(world: World): void {
  for (const [path, content] of Object.entries(FILES)) world.write(`project/${path}`, content);
  world.commit();
}
