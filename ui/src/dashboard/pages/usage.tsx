/** Cost and reliability. A figure that no provider reported is shown as unknown, never as zero. */

import { useState } from "preact/hooks";
import { escapeInvisible } from "../../view/invisible-characters";
import { formatCompact } from "../../view/session-controls";
import { usePolling } from "../api";
import { DailyBarChart, type Series } from "../bar-chart";
import { Collapsible, EmptyState, Page, UnreadableSession, WhenLoaded } from "../components";
import { formatDollars } from "../format";

const POLL_MS = 30_000;
const PERIODS_IN_DAYS = [7, 30, 90];
const DEFAULT_PERIOD_IN_DAYS = 30;

interface CallStats {
  calls: number;
  denied: number;
  failed: number;
  failure_rate: number | null;
}

interface UsageStats extends CallStats {
  turns: number;
  /** The number of turns that ended in each way. */
  outcomes: Record<string, number>;
  tools: Record<string, CallStats>;
  input_tokens: number | null;
  output_tokens: number | null;
  cost_usd: number | null;
  unpriced_steps: number;
}

interface DayStats extends UsageStats {
  day: string;
}

interface UsageReport {
  total: UsageStats;
  days: DayStats[];
  by: { model?: Record<string, UsageStats>; project?: Record<string, UsageStats> };
  /** The ids of the sessions that could not be read. */
  unreadable: string[];
}

/** A table's columns: each heading, with the function that gives a row's cell. */
type Columns<Row> = Record<string, (row: Row) => string | number>;

const COST_SERIES: Series<DayStats>[] = [
  { name: "Cost", tone: "busy", value: (stats) => stats.cost_usd ?? 0 },
];
const TOKEN_SERIES: Series<DayStats>[] = [
  { name: "In", tone: "busy", value: (stats) => stats.input_tokens ?? 0 },
  { name: "Out", tone: "plain", value: (stats) => stats.output_tokens ?? 0 },
];
const TURN_SERIES: Series<DayStats>[] = [
  { name: "Finished", tone: "good", value: finishedTurns },
  {
    name: "Stopped",
    tone: "plain",
    value: (stats) => stats.turns - finishedTurns(stats) - failedTurns(stats),
  },
  { name: "Failed", tone: "bad", value: failedTurns },
];
const CALL_SERIES: Series<DayStats>[] = [
  { name: "The rest", tone: "good", value: (stats) => stats.calls - stats.denied - stats.failed },
  { name: "Denied", tone: "plain", value: (stats) => stats.denied },
  { name: "Failed", tone: "bad", value: (stats) => stats.failed },
];
const TURN_COLUMNS: Columns<UsageStats> = {
  Turns: (stats) => stats.turns,
  Failed: failedTurns,
  Tokens: formatTokens,
  Cost: formatCost,
};
const CALL_COLUMNS: Columns<CallStats> = {
  Calls: (stats) => stats.calls,
  Denied: (stats) => stats.denied,
  Failed: (stats) => stats.failed,
  Rate: (stats) => formatPercent(stats.failure_rate),
};

export function UsagePage() {
  const [dayCount, setDayCount] = useState(DEFAULT_PERIOD_IN_DAYS);
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  const polled = usePolling<UsageReport>("usage", { days: dayCount, zone: timeZone }, POLL_MS);

  const periodPicker = (
    <select
      aria-label="Period"
      value={dayCount}
      onChange={(event) => setDayCount(Number(event.currentTarget.value))}
    >
      {PERIODS_IN_DAYS.map((days) => (
        <option value={days}>Last {days} days</option>
      ))}
    </select>
  );
  return (
    <Page title="Cost and reliability" actions={periodPicker}>
      <WhenLoaded polled={polled}>
        {(report) => (
          <>
            {report.unreadable.map((sessionId) => (
              <UnreadableSession key={sessionId} sessionId={sessionId} />
            ))}
            {report.total.turns > 0 ? (
              <ReportView report={report} />
            ) : (
              <EmptyState text="No model was asked in this period." />
            )}
          </>
        )}
      </WhenLoaded>
    </Page>
  );
}

function ReportView({ report: { total, days, by } }: { report: UsageReport }) {
  const costNote = total.unpriced_steps
    ? `Steps with no known price, which this leaves out: ${total.unpriced_steps}`
    : "";
  const activeDays = days.filter((stats) => stats.turns > 0);
  const statsByDay = Object.fromEntries(activeDays.map((stats) => [stats.day, stats]));
  return (
    <>
      <TotalTiles total={total} />
      <div class="charts">
        <DailyBarChart title="Cost" days={days} series={COST_SERIES} format={formatDollars} note={costNote} />
        <DailyBarChart title="Tokens" days={days} series={TOKEN_SERIES} format={formatCompact} />
        <DailyBarChart title="Turns" days={days} series={TURN_SERIES} format={formatCompact} />
        <DailyBarChart title="Tool calls" days={days} series={CALL_SERIES} format={formatCompact} />
      </div>
      <StatsTable heading="Model" rows={by.model ?? {}} columns={TURN_COLUMNS} />
      <StatsTable heading="Project" rows={by.project ?? {}} columns={TURN_COLUMNS} />
      <StatsTable heading="Tool" rows={total.tools} columns={CALL_COLUMNS} />
      <Collapsible label="Each day in figures">
        <StatsTable heading="Day" rows={statsByDay} columns={TURN_COLUMNS} />
      </Collapsible>
    </>
  );
}

function TotalTiles({ total }: { total: UsageStats }) {
  const tiles = {
    Cost: formatCost(total),
    Turns: total.turns.toLocaleString("en"),
    "Turns that failed": formatPercent(failedTurns(total) / total.turns),
    "Calls that failed": formatPercent(total.failure_rate),
  };
  return (
    <dl class="tiles">
      {Object.entries(tiles).map(([label, value]) => (
        <div class="card">
          <dt class="faint">{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface StatsTableProps<Row> {
  /** The heading of the first column, which holds the keys of `rows`. */
  heading: string;
  rows: Record<string, Row>;
  columns: Columns<Row>;
}

function StatsTable<Row>({ heading, rows, columns }: StatsTableProps<Row>) {
  if (Object.keys(rows).length === 0) return null;
  return (
    <table class="figures" aria-label={`By ${heading.toLowerCase()}`}>
      <thead>
        <tr>
          {[heading, ...Object.keys(columns)].map((name) => (
            <th scope="col">{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {Object.entries(rows).map(([name, row]) => (
          <tr>
            <th scope="row">{escapeInvisible(name)}</th>
            {Object.values(columns).map((cellValue) => (
              <td>{cellValue(row)}</td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function finishedTurns(stats: UsageStats): number {
  return stats.outcomes.end_turn ?? 0;
}

function failedTurns(stats: UsageStats): number {
  return stats.outcomes.failed ?? 0;
}

function formatPercent(rate: number | null): string {
  return rate === null ? "–" : `${Math.round(rate * 100)}%`;
}

function formatTokens(stats: UsageStats): string {
  if (stats.input_tokens === null) return "unknown";
  return formatCompact(stats.input_tokens + (stats.output_tokens ?? 0));
}

function formatCost(stats: UsageStats): string {
  if (stats.cost_usd === null) return "unknown";
  return formatDollars(stats.cost_usd, { isPartial: stats.unpriced_steps > 0 });
}
