/** The changes to memory and to skills that wait for the user to accept or reject them. */

import { useState } from "preact/hooks";
import { DiffLines } from "../../view/diff-view";
import { escapeInvisible } from "../../view/invisible-characters";
import { post, usePolling } from "../api";
import { Badge, ClickGuardedList, EmptyState, FactLine, Page, WhenLoaded } from "../components";
import { formatTime } from "../format";
import { showErrorToast, showToast } from "../toast";

const EMPTY_TEXT =
  "No proposal waits. What Talaria would like to remember, or to change in a skill, is shown here first.";

interface Proposal {
  id: string;
  kind: "memory" | "skill";
  title: string;
  place: string | null;
  session: string | null;
  created: string;
  changes: { name?: string; diff: string }[];
  reason?: string;
}

export function ProposalsPage() {
  const polled = usePolling<Proposal[]>("proposals");
  return (
    <Page title="Proposals">
      <WhenLoaded polled={polled}>
        {(proposals) => (
          <ClickGuardedList rows={proposals}>
            {proposals.map((proposal) => (
              <ProposalCard key={proposal.id} proposal={proposal} />
            ))}
            {proposals.length === 0 && <EmptyState text={EMPTY_TEXT} />}
          </ClickGuardedList>
        )}
      </WhenLoaded>
    </Page>
  );
}

function ProposalCard({ proposal }: { proposal: Proposal }) {
  const { id, kind, title, place, session, created, changes, reason } = proposal;
  const [isDecided, setDecided] = useState(false);

  const decide = async (decision: "approved" | "rejected") => {
    setDecided(true);
    try {
      showToast(await post<string>("proposals", { id, decision }));
    } catch (error) {
      showErrorToast(error);
      setDecided(false);
    }
  };

  const sessionLink = session && <a href={`#/receipts/${session}`}>its session</a>;
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2 class="grow">{escapeInvisible(title)}</h2>
        <Badge>{kind}</Badge>
      </header>
      <FactLine facts={[formatTime(created), place, sessionLink]} />
      {changes.map(({ name, diff }) => (
        <div class="diff wrapped">
          {name && <h3>{escapeInvisible(name)}</h3>}
          <DiffLines lines={diff.split("\n")} />
        </div>
      ))}
      {reason && <p>{reason}</p>}
      <div class="buttons">
        <button type="button" class="primary" disabled={isDecided} onClick={() => decide("approved")}>
          Accept
        </button>
        <button type="button" class="secondary" disabled={isDecided} onClick={() => decide("rejected")}>
          Reject
        </button>
      </div>
    </section>
  );
}
