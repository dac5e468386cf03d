import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  type ChartConfiguration,
  LinearScale,
  Tooltip,
} from "chart.js";
import { dollars, duration } from "../../../shared/text/wording.ts";
import type { TaskFacts } from "../types.ts";
import { h, section } from "./dom.ts";

const MOST_BARS = 400;
const BINS = 20;

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Tooltip);
// These colours can be read on both a light and a dark background, so a chart need not be drawn again.
const COLOURS = { completed: "#2da44e", failed: "#e5534b", plain: "#4c8eda" };
Object.assign(Chart.defaults, {
  color: "#7d8590",
  borderColor: "#7d859030",
  animation: false,
  maintainAspectRatio: false,
});

export function charts(tasks: TaskFacts[], open: (task: TaskFacts) => void): HTMLElement[] {
  return [timeline(tasks, open), costs(tasks)].filter((chart) => chart !== undefined);
}

function timeline(tasks: TaskFacts[], open: (task: TaskFacts) => void): HTMLElement | undefined {
  const timed = tasks.filter(({ finishedAt }) => finishedAt).sort((a, b) => (a.startedAt ?? 0) - (b.startedAt ?? 0));
  const step = Math.ceil(timed.length / MOST_BARS);
  const shown = timed.filter((_, at) => at % step === 0);
  const start = shown[0]?.startedAt;
  if (start === undefined) return undefined;
  const data = shown.map(({ startedAt = 0, finishedAt = 0 }): [number, number] => [
    (startedAt - start) / 1000,
    (finishedAt - start) / 1000,
  ]);
  const backgroundColor = shown.map(({ state }) => (state === "completed" ? COLOURS.completed : COLOURS.failed));
  return chart(step > 1 ? `Timeline, of one task in ${step}` : "Timeline", {
    type: "bar",
    data: {
      labels: shown.map(({ label }) => label),
      datasets: [{ data, backgroundColor, minBarLength: 2, maxBarThickness: 16, categoryPercentage: 1 }],
    },
    options: {
      indexAxis: "y",
      scales: {
        y: { display: false },
        x: { ticks: { precision: 0, callback: (seconds) => duration(1000 * Number(seconds)) } },
      },
      plugins: {
        tooltip: {
          callbacks: {
            label: ({ dataIndex }) => duration(1000 * ((data[dataIndex]?.[1] ?? 0) - (data[dataIndex]?.[0] ?? 0))),
          },
        },
      },
      onClick: (_, [bar]) => bar && open(shown[bar.index] as TaskFacts),
    },
  });
}

/** The bins widen by a constant factor, since a few tasks usually cost many times what most do. */
function costs(tasks: TaskFacts[]): HTMLElement | undefined {
  const paid = tasks
    .map(({ cost }) => cost)
    .filter(Boolean)
    .sort((a, b) => a - b);
  const least = paid[0];
  const most = paid.at(-1);
  if (!least || !most) return undefined;
  const factor = Math.max(most / least, 2) ** (1 / BINS);
  const data: number[] = Array(BINS).fill(0);
  for (const cost of paid)
    (data[Math.min(BINS - 1, Math.floor(Math.log(cost / least) / Math.log(factor)))] as number)++;
  return chart("Tasks by cost", {
    type: "bar",
    data: {
      labels: data.map((_, at) => dollars(least * factor ** at)),
      datasets: [{ data, backgroundColor: COLOURS.plain, categoryPercentage: 1 }],
    },
    options: {
      scales: {
        x: { grid: { display: false }, ticks: { maxTicksLimit: 7, maxRotation: 0 } },
        y: { ticks: { precision: 0 } },
      },
    },
  });
}

function chart(title: string, configuration: ChartConfiguration<"bar">): HTMLElement {
  const canvas = h("canvas", { role: "img", ariaLabel: title });
  // The canvas has a size only once it is in the page.
  requestAnimationFrame(() => new Chart(canvas, configuration));
  return section(title, h("div", { className: "chart" }, canvas));
}
