/** The jobs, which are tasks that a worker runs with nobody watching. */

import { escapeInvisible } from "../../view/invisible-characters";
import { Markdown } from "../../view/markdown";
import {
  Collapsible,
  ErrorText,
  FactLine,
  isTitleTruncated,
  Page,
  PagedList,
  StateHeader,
} from "../components";
import { formatTime } from "../format";

const EMPTY_TEXT =
  'There are no jobs. `talaria jobs add "what to do"` adds one, and `talaria worker` runs it.';

interface Job {
  id: string;
  state: string;
  session: string;
  source: string;
  prompt: string;
  cwd: string;
  mode: string;
  updated: string;
  due: string | null;
  result: string;
  error: string | null;
  receipt: string | null;
  delivery_error: string | null;
  is_abandoned: boolean;
}

export function JobsPage() {
  return (
    <Page title="Jobs">
      <PagedList<Job> endpoint="jobs" emptyText={EMPTY_TEXT}>
        {(jobs) => jobs.map((job) => <JobCard key={job.id} job={job} />)}
      </PagedList>
    </Page>
  );
}

function JobCard({ job }: { job: Job }) {
  const facts = [
    job.id,
    formatTime(job.updated),
    `from ${job.source.replace(":", " ")}`,
    `${job.mode} mode`,
    job.cwd,
    job.receipt && <a href={`#/receipts/${job.session}`}>receipts</a>,
  ];
  return (
    <section class="card">
      <StateHeader title={job.prompt} state={job.is_abandoned ? "interrupted" : job.state} />
      <FactLine facts={facts} />
      {job.state === "parked" && <a href="#/approvals">It waits for your approval.</a>}
      {job.due && <p>{describeNextTry(job.due)}</p>}
      {job.is_abandoned && <ErrorText text="Its worker has died, and the next will take it up." />}
      {job.error && job.state !== "running" && <ErrorText text={job.error} />}
      {job.delivery_error && <ErrorText text={`Not delivered. ${job.delivery_error}`} />}
      {isTitleTruncated(job.prompt) && (
        <Collapsible label="The whole task">
          <pre class="whole">{escapeInvisible(job.prompt)}</pre>
        </Collapsible>
      )}
      {job.result && (
        <Collapsible label="Result">
          <Markdown text={job.result} />
        </Collapsible>
      )}
    </section>
  );
}

function describeNextTry(dueTime: string): string {
  if (Date.parse(dueTime) > Date.now()) return `Next try: ${formatTime(dueTime)}`;
  return "It is due, and waits for a worker.";
}
