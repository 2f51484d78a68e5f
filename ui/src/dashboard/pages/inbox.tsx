/** The inbox, which holds the events that webhooks have delivered. */

import { escapeInvisible } from "../../view/invisible-characters";
import { NO_POLLING, usePolling } from "../api";
import { Collapsible, FactLine, Page, PagedList, StateHeader, WhenLoaded } from "../components";
import { formatTime } from "../format";

const EMPTY_TEXT = "The inbox is empty. It holds what signed webhooks bring.";

interface InboxItem {
  id: string;
  route: string;
  received: string;
  event: string | null;
  state: string;
  rule: string | null;
  job: string | null;
  reason: string | null;
}

export function InboxPage() {
  return (
    <Page title="Inbox">
      <PagedList<InboxItem> endpoint="inbox" emptyText={EMPTY_TEXT}>
        {(items) => items.map((item) => <InboxCard key={item.id} item={item} />)}
      </PagedList>
    </Page>
  );
}

function InboxCard({ item }: { item: InboxItem }) {
  const { id, route, received, event, state, rule, job, reason } = item;
  const facts = [id, formatTime(received), rule && `rule ${rule}`, job && <a href="#/jobs">job {job}</a>];
  return (
    <section class="card">
      <StateHeader title={event ? `${route}: ${event}` : route} state={state} />
      <FactLine facts={facts} />
      {state === "new" && <p>It waits for a worker to sort it.</p>}
      {reason && <p>{escapeInvisible(reason)}</p>}
      <Collapsible label="Payload">
        <Payload itemId={id} />
      </Collapsible>
    </section>
  );
}

function Payload({ itemId }: { itemId: string }) {
  const polled = usePolling<string>("payload", { id: itemId }, NO_POLLING);
  return (
    <WhenLoaded polled={polled}>{(text) => <pre class="whole">{escapeInvisible(text)}</pre>}</WhenLoaded>
  );
}
