/** The schedules, each of which adds a job at set times. */

import { ErrorText, FactLine, Page, PagedList, StateHeader } from "../components";
import { formatCount, formatTime } from "../format";

const EMPTY_TEXT = "There are no schedules. `talaria schedules add WHEN PROMPT` adds one.";

interface Schedule {
  id: string;
  state: string;
  /** When it runs, in words. */
  meaning: string | null;
  zone: string | null;
  next: string | null;
  prompt: string | null;
  cwd: string | null;
  deliver: string[];
  runs: number;
  last_job: string | null;
  error: string | null;
}

export function SchedulesPage() {
  return (
    <Page title="Schedules">
      <PagedList<Schedule> endpoint="schedules" emptyText={EMPTY_TEXT}>
        {(schedules) => schedules.map((schedule) => <ScheduleCard key={schedule.id} schedule={schedule} />)}
      </PagedList>
    </Page>
  );
}

function ScheduleCard({ schedule }: { schedule: Schedule }) {
  const facts = [
    schedule.id,
    formatCount(schedule.runs, "run"),
    schedule.last_job && `last job ${schedule.last_job}`,
    schedule.cwd,
    ...schedule.deliver.map((destination) => `to ${destination}`),
  ];
  return (
    <section class="card">
      <StateHeader title={schedule.prompt ?? "A damaged schedule"} state={schedule.state} />
      {schedule.meaning && (
        <p>
          {schedule.meaning} ({schedule.zone}). {schedule.next && describeNextRun(schedule.next)}
        </p>
      )}
      <FactLine facts={facts} />
      {schedule.error && <ErrorText text={schedule.error} />}
    </section>
  );
}

function describeNextRun(nextTime: string): string {
  if (Date.parse(nextTime) <= Date.now()) return "It is due, and has not been run yet.";
  return `Next: ${formatTime(nextTime)}, your time.`;
}
