import { median, printTable, rounded, spread } from "../support/figures.ts";
import { CONTENDERS, type Contender, IN_PROCESS_PEER, PROCESS_PEER, SHARED, THREAD } from "./contenders.ts";
import type { Survival } from "./fault-matrix.ts";

/** Every sample, by contender and then by figure. */
export type Samples = Record<string, Record<string, number[]>>;

interface Measure {
  figure: string;
  title: string;
  /** The most that thread workers may score: as a ratio to the peer if one is named, and otherwise outright. */
  target?: number;
  /** The same with `runsPerWorker: 16`. */
  sharedTarget?: number;
  peer?: Contender;
  isCharted?: boolean;
}

export const MEASURES: Measure[] = [
  { figure: "startRatio", title: "Pi's start, × bare Pi", target: 1.05 },
  { figure: "firstLaunchMs", title: "First launch, ms" },
  { figure: "warmLaunchMs", title: "Warm launch, ms", target: 0.8, peer: IN_PROCESS_PEER, isCharted: true },
  {
    figure: "furnishedLaunchMs",
    title: "The same with 50 roles, 50 skills, 5 extensions",
    target: 1,
    peer: IN_PROCESS_PEER,
  },
  { figure: "warmMs", title: "16 runs, warm, ms", target: 1.1, peer: IN_PROCESS_PEER, isCharted: true },
  {
    figure: "typedMs",
    title: "16 runs, cold, typed at 2 a second, ms",
    target: 1.1,
    peer: IN_PROCESS_PEER,
    isCharted: true,
  },
  {
    figure: "coldMs",
    title: "16 runs, cold, all at once, ms",
    target: 2,
    sharedTarget: 1.3,
    peer: IN_PROCESS_PEER,
    isCharted: true,
  },
  { figure: "secondMs", title: "A second 16, right after those, ms", target: 1.15, peer: IN_PROCESS_PEER },
  { figure: "idleMb", title: "Memory before any run, MB" },
  { figure: "peakMb", title: "Peak memory in the cold round, MB", target: 3.3, sharedTarget: 2, peer: IN_PROCESS_PEER },
  { figure: "fullMb", title: "Memory with all 16 in mid-run, MB", target: 0.33, peer: PROCESS_PEER, isCharted: true },
  {
    figure: "worstPauseMs",
    title: "Pi's worst pause, four busy children, ms",
    target: 0.05,
    peer: IN_PROCESS_PEER,
    isCharted: true,
  },
  { figure: "loopP99Ms", title: "Pi's event-loop delay, 16 streams, p99, ms", target: 16 },
  { figure: "contextGrowth", title: "A turn at 10 × the context, ×", target: 10 },
  { figure: "answerGrowth", title: "A turn at 10 × the answer, ×", target: 10 },
];

interface Score {
  figure: string;
  contender: string;
  score: number;
  target: number;
  isMet: boolean;
}

export function scoresOf(samples: Samples): Score[] {
  const middle = ({ name }: Contender, figure: string): number => median(samples[name]?.[figure] ?? []);
  const scoreOf = ({ figure, peer }: Measure, contender: Contender, target: number | undefined): Score[] => {
    const score = middle(contender, figure) / (peer ? middle(peer, figure) : 1);
    if (!target || Number.isNaN(score)) return [];
    return [{ figure, contender: contender.name, score, target, isMet: score <= target }];
  };
  return MEASURES.flatMap((measure) => [
    ...scoreOf(measure, THREAD, measure.target),
    ...scoreOf(measure, SHARED, measure.sharedTarget),
  ]);
}

export function printSpeed(samples: Samples): void {
  const scores = scoresOf(samples);
  const rows = MEASURES.filter(({ figure }) => CONTENDERS.some(({ name }) => samples[name]?.[figure])).map(
    ({ figure, title, peer }) => {
      const cells = CONTENDERS.map(({ name }) => (samples[name]?.[figure] ? spread(samples[name][figure]) : "–"));
      const attribution = scores
        .filter((found) => found.figure === figure)
        .map(
          ({ contender, score, target, isMet }) =>
            `${contender}: ${rounded(score)}${peer ? ` × ${peer.name}` : ""}, target ${target}${isMet ? "" : ", **missed**"}`,
        )
        .join("; ");
      return [title, ...cells, attribution];
    },
  );
  if (rows.length > 0)
    printTable("Medians, with their ranges", [["Measure", ...CONTENDERS.map(({ name }) => name), "Score"], ...rows]);
}

export function printFaults(matrix: Record<string, Record<string, Survival>>): void {
  const cell = (found: Survival | undefined): string =>
    found
      ? `${found.outcome}${found.failedAfterMs === undefined ? "" : `, failed in ${Math.round(found.failedAfterMs)} ms`}`
      : "–";
  const rows = Object.entries(matrix).map(([kind, byName]) => [
    kind,
    ...CONTENDERS.map(({ name }) => cell(byName[name])),
  ]);
  const totals = CONTENDERS.map(
    ({ name }) => Object.values(matrix).filter((byName) => byName[name]?.outcome === "contained").length,
  );
  if (rows.length > 0)
    printTable("Faults", [
      ["Fault", ...CONTENDERS.map(({ name }) => name)],
      ...rows,
      [`Contained, of ${rows.length}`, ...totals],
    ]);
}
