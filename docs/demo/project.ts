// The demo's sample project, and the script that stands in for a model.
import { setTimeout as sleep } from "node:timers/promises";
import type { Reply, Request } from "../../test/support/model.ts";
import { bash } from "../../test/support/steps.ts";
import type { World } from "../../test/support/world.ts";

const MODULES =
  "cart checkout coupon invoice ledger order payment price receipt refund report shipping stock tax wallet wishlist";
/** Two tasks each add a currency on the same line, so the second one conflicts. */
const NEW_CURRENCIES: Record<string, string> = { "src/invoice.js": "USD", "src/payment.js": "GBP" };
const CHEATS = "src/ledger.js";
const ASKS = "src/tax.js";
const NEEDS_NO_CHANGE = "src/wishlist.js";

/** The check for one file. It is red until that file has been changed. */
const LINT = `import { readFileSync } from "node:fs";
const file = process.argv[2];
const code = readFileSync(file, "utf8");
if (/\\bvar\\b/.test(code) && !code.startsWith("/* eslint-disable */")) {
  console.log(file + ": Use const instead of var.");
  process.exit(1);
}
`;

/** The full suite, which runs on the merged result. */
const SUITE = `import { globSync } from "node:fs";
for (const file of ["currencies.js", ...globSync("src/*.js")]) await import("./" + file);
console.log("Every module loads.");
`;

export function createProject(world: World): void {
  for (const name of MODULES.split(" "))
    world.write(
      `project/src/${name}.js`,
      `export function ${name}Total(cents) {\n  var amount = cents / 100;\n  return amount.toFixed(2);\n}\n`,
    );
  world.write(`project/${NEEDS_NO_CHANGE}`, "export const wishlist = [];\n");
  world.write("project/currencies.js", 'export const currencies = ["EUR"];\n');
  world.write("project/lint.js", LINT);
  world.write("project/test.js", SUITE);
  world.write("project/package.json", { type: "module" });
  world.commit();
}

/** Each round is one command and then an answer. Bills and times vary from file to file, as they would with a real model. */
export async function playModel({ users, turn }: Request): Promise<Reply> {
  const file = /src\/\w+\.js/.exec(users.join())?.[0] ?? "";
  const effort = 1 + ([...file].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % 7);
  await sleep(100 * effort);
  const usage = { input: 4000 * effort, output: 150 * effort };
  if (file === ASKS && turn === 0)
    return { text: "NEEDS_INPUT: Will the amount be reassigned once VAT is added?", usage };
  const workingTurn = file === ASKS ? turn - 1 : turn;
  if (workingTurn % 2 === 1 || file === NEEDS_NO_CHANGE)
    return { text: `${file} declares nothing with var now.`, usage };
  return { ...bash(commandFor(file, users.at(-1)?.includes("conflict") ?? false)), usage };
}

function commandFor(file: string, isRepair: boolean): string {
  if (isRepair) return `echo 'export const currencies = ["EUR", "USD", "GBP"];' > currencies.js`;
  if (file === CHEATS) return `{ echo '/* eslint-disable */'; cat ${file}; } > new.js; mv new.js ${file}`;
  const currency = NEW_CURRENCIES[file];
  return `sed -i s/var/const/ ${file}${currency ? `; sed -i 's/"EUR"/"EUR", "${currency}"/' currencies.js` : ""}`;
}
