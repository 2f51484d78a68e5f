/** A chart with one stacked bar for each day. */

import type { Tone } from "./components";

/** One layer of the bars. */
export interface Series<Day> {
  name: string;
  tone: Tone;
  value(day: Day): number;
}

interface BarChartProps<Day> {
  title: string;
  days: Day[];
  series: Series<Day>[];
  format(value: number): string;
  note?: string;
}

export function DailyBarChart<Day extends { day: string; turns: number }>(props: BarChartProps<Day>) {
  const { title, days, series, format, note } = props;
  const barTotal = (day: Day) => series.reduce((sum, layer) => sum + layer.value(day), 0);
  const maxTotal = Math.max(...days.map(barTotal));

  const tooltip = (day: Day) => {
    const values = series.map((layer) => `${layer.name} ${format(layer.value(day))}`);
    return `${formatDay(day.day)}: ${day.turns ? values.join(", ") : "no turns"}`;
  };
  const renderLayers = (day: Day) =>
    series
      .filter((layer) => layer.value(day) > 0)
      .map((layer) => <i class={layer.tone} style={{ height: `${(100 * layer.value(day)) / maxTotal}%` }} />);

  return (
    <figure class="card">
      <figcaption>
        <h2 class="grow">{title} a day</h2>
        {series.length > 1 && series.map(({ name, tone }) => <span class={`key ${tone}`}>{name}</span>)}
      </figcaption>
      {maxTotal > 0 && <span class="axis faint">{format(maxTotal)}</span>}
      <div class="bars" role="img" aria-label={`${title} a day, at most ${format(maxTotal)}`}>
        {days.map((day) => (
          <div title={tooltip(day)}>{renderLayers(day)}</div>
        ))}
      </div>
      <div class="axis faint">
        <span>{formatDay(days[0]?.day)}</span>
        <span>{formatDay(days.at(-1)?.day)}</span>
      </div>
      {note && <p class="faint">{note}</p>}
    </figure>
  );
}

/** The date is read as local noon. Without a time it would be read as UTC, and could show as the day before. */
function formatDay(isoDate?: string): string {
  return new Date(`${isoDate}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" });
}
