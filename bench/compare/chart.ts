import { median, rounded } from "../support/figures.ts";
import { CONTENDERS } from "./contenders.ts";
import { MEASURES, type Samples } from "./report.ts";

const PANEL = { width: 420, height: 152, label: 110, bar: 240, row: 22 };
const COLOURS = ["#2563eb", "#4f86f0", "#7fa8f5", "#9ca3af", "#9ca3af"];

/** One panel of bars for each headline measure, each on its own linear scale. Shorter is better. */
export function chartOf(samples: Samples): string {
  const panels = MEASURES.filter(({ isCharted }) => isCharted).map(({ figure, title }, at) => {
    const values = CONTENDERS.map(({ name }) => median(samples[name]?.[figure] ?? [0]));
    const bars = values.map((value, row) => {
      const [y, length] = [28 + row * PANEL.row, Math.max(1, Math.round((value / Math.max(1, ...values)) * PANEL.bar))];
      return `<text x="${PANEL.label - 8}" y="${y + 12}" text-anchor="end">${CONTENDERS[row]?.name}</text>
    <rect x="${PANEL.label}" y="${y}" width="${length}" height="16" fill="${COLOURS[row]}"/>
    <text x="${PANEL.label + length + 6}" y="${y + 12}">${rounded(value)}</text>`;
    });
    return `  <g transform="translate(${12 + (at % 2) * PANEL.width} ${8 + (at >> 1) * PANEL.height})">
    <text y="16" font-weight="bold">${title}</text>
    ${bars.join("\n    ")}
  </g>`;
  });
  const size = `width="${2 * PANEL.width}" height="${Math.ceil(panels.length / 2) * PANEL.height + 12}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="#1f2937">
  <title>pi-subagent-pool's three kinds of worker beside two peers. Shorter is better.</title>
  <rect ${size} fill="#fff"/>
${panels.join("\n")}
</svg>
`;
}
