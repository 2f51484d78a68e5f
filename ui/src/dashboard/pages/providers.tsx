/** How each model provider last answered. One that has not been used or checked is never shown as healthy. */

import { useState } from "preact/hooks";
import { escapeInvisible } from "../../view/invisible-characters";
import { post, usePolling } from "../api";
import { Badge, Collapsible, FactLine, Page, WhenLoaded } from "../components";
import { formatTime } from "../format";
import { showErrorToast } from "../toast";

const POLL_MS = 30_000;

interface ProviderResult {
  time: string;
  outcome: "answered" | "warning" | "failed";
  source: "turn" | "check";
  model: string;
  detail: string;
  session: string;
}

interface Provider {
  name: string;
  address: string;
  credential: "present" | "missing" | "optional";
  /** The environment variable that holds its key. */
  variable: string | null;
  model: string | null;
  is_chosen: boolean;
  latest: ProviderResult | null;
}

export function ProvidersPage() {
  const polled = usePolling<Provider[]>("providers", {}, POLL_MS);
  return (
    <Page title="Providers">
      <p class="faint">
        Each status is from the latest turn of the last 7 days, or from a check. A check sends one small
        request, which the provider may charge for. <code>talaria setup</code> adds a provider.
      </p>
      <WhenLoaded polled={polled}>{(providers) => <ProviderList providers={providers} />}</WhenLoaded>
    </Page>
  );
}

function ProviderList({ providers }: { providers: Provider[] }) {
  const used = providers.filter(isInUse);
  const unused = providers.filter((provider) => !isInUse(provider));
  const renderCard = (provider: Provider) => <ProviderCard key={provider.name} provider={provider} />;
  return (
    <>
      {used.map(renderCard)}
      {used.length === 0 && <p class="problem">No provider is set up or has been used.</p>}
      <Collapsible label="Providers that are not in use">
        <div class="cards">{unused.map(renderCard)}</div>
      </Collapsible>
    </>
  );
}

function isInUse(provider: Provider): boolean {
  return provider.is_chosen || provider.latest !== null || provider.credential === "present";
}

function ProviderCard({ provider }: { provider: Provider }) {
  const { name, address, credential, variable, model, latest } = provider;
  const [isChecking, setChecking] = useState(false);
  const check = async () => {
    setChecking(true);
    await post("providers", { id: name }).catch(showErrorToast);
    setChecking(false);
  };

  return (
    <section class="card" aria-label={name}>
      <header>
        <h2 class="grow">{escapeInvisible(name)}</h2>
        <HealthBadge provider={provider} />
      </header>
      <FactLine facts={[address, model, credential === "present" && "has a key"]} />
      {latest && <LatestResult result={latest} providerName={name} />}
      {credential === "missing" ? (
        <p>
          This server has no key for it. Run <code>talaria setup</code>, or start it with{" "}
          <code>{variable}</code> set.
        </p>
      ) : (
        <div class="buttons">
          <button type="button" class="secondary" disabled={isChecking} onClick={check}>
            {isChecking ? "Checking…" : "Check now"}
          </button>
        </div>
      )}
    </section>
  );
}

function HealthBadge({ provider: { credential, latest } }: { provider: Provider }) {
  if (credential === "missing") return <Badge>No key</Badge>;
  if (!latest) return <Badge>Not checked</Badge>;
  if (latest.outcome === "failed") return <Badge tone="bad">Last {latest.source} failed</Badge>;
  if (latest.outcome === "answered") return <Badge tone="good">Answered</Badge>;
  return <Badge tone="warn">Answered badly</Badge>;
}

function LatestResult({ result, providerName }: { result: ProviderResult; providerName: string }) {
  const hasFailed = result.outcome === "failed";
  const subject = escapeInvisible(result.model || providerName);
  const occasion = result.session ? <a href={`#/receipts/${result.session}`}>a turn</a> : "a check";
  return (
    <>
      <p>
        {subject} {hasFailed ? "failed" : "answered"} in {occasion}, {formatTime(result.time)}.
      </p>
      {result.detail && <p class={hasFailed ? "ending" : "faint"}>{escapeInvisible(result.detail)}</p>}
    </>
  );
}
