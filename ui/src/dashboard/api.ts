/** Requests to the dashboard's API in `talaria serve`, and a hook that keeps their answers fresh. */

import { useEffect, useState } from "preact/hooks";
import { errorMessage } from "../chat/errors";

declare global {
  interface Window {
    /** The sign-in page sets this before it loads the dashboard. */
    talaria: { token: string; forget(): void };
  }
}

const DEFAULT_POLL_MS = 2_000;
const RETRY_MS = 2_000;
const REQUEST_TIMEOUT_MS = 60_000;
const UNAUTHORIZED = 401;
const BAD_GATEWAY = 502;
const NO_ANSWER = "Talaria does not answer. Is `talaria serve` still running?";
const SLOW_ANSWER = "Talaria has not answered yet. Still waiting…";

/** The interval to give `usePolling` for data that does not change by itself. */
export const NO_POLLING = 0;

const refreshEvents = new EventTarget();

type Query = Record<string, string | number>;

class UnreachableError extends Error {}

export function get<T>(endpoint: string, query: Query = {}): Promise<T> {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) search.set(name, String(value));
  return request(`${endpoint}?${search}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
}

/** Sends a change to the server, and then has all the data on the page fetched again. */
export function post<T>(endpoint: string, body: object): Promise<T> {
  return request<T>(endpoint, { method: "POST", body: JSON.stringify(body) }).finally(refreshAll);
}

/** Makes every `usePolling` hook fetch its data at once. */
export function refreshAll(): void {
  refreshEvents.dispatchEvent(new Event("refresh"));
}

export function signOut(): void {
  window.talaria.forget();
  location.reload();
}

async function request<T>(path: string, options: RequestInit): Promise<T> {
  const headers = { Authorization: `Bearer ${window.talaria.token}`, "Content-Type": "application/json" };
  let response: Response;
  try {
    response = await fetch(`dashboard/api/${path}`, { ...options, headers });
  } catch {
    throw new UnreachableError(options.signal?.aborted ? SLOW_ANSWER : NO_ANSWER);
  }
  if (response.ok) return response.json();

  // The page reloads without signing out, because another tab may have stored a new token.
  if (response.status === UNAUTHORIZED) location.reload();
  // These statuses come from a proxy that cannot reach the server.
  if (response.status >= BAD_GATEWAY) throw new UnreachableError(NO_ANSWER);

  const body = await response.json().catch(() => undefined);
  throw new Error(body?.error ?? `The server answered ${response.status}.`);
}

export interface Polled<T> {
  /** The latest data that arrived. It is kept when a later request fails. */
  data?: T;
  error?: string;
  isUnreachable?: boolean;
}

/** Fetches an endpoint, and again `intervalMs` after each answer, for as long as the page is visible. */
export function usePolling<T>(endpoint: string, query: Query = {}, intervalMs = DEFAULT_POLL_MS): Polled<T> {
  const [polled, setPolled] = useState<Polled<T>>({});

  useEffect(() => {
    const cleanup = new AbortController();
    let timer: ReturnType<typeof setTimeout>;
    let requestCount = 0;

    const poll = async () => {
      clearTimeout(timer);
      if (document.hidden && requestCount > 0) return;

      requestCount += 1;
      const requestNumber = requestCount;
      const result = await tryGet<T>(endpoint, query);
      const isOutdated = requestNumber !== requestCount || cleanup.signal.aborted;
      if (isOutdated) return;

      setPolled((previous) => ({ data: previous.data, ...result }));
      if (result.error !== undefined) timer = setTimeout(poll, RETRY_MS);
      else if (intervalMs !== NO_POLLING) timer = setTimeout(poll, intervalMs);
    };

    refreshEvents.addEventListener("refresh", poll, { signal: cleanup.signal });
    document.addEventListener("visibilitychange", poll, { signal: cleanup.signal });
    void poll();
    return () => {
      clearTimeout(timer);
      cleanup.abort();
    };
  }, [endpoint, JSON.stringify(query), intervalMs]);

  return polled;
}

async function tryGet<T>(endpoint: string, query: Query): Promise<Polled<T>> {
  try {
    return { data: await get<T>(endpoint, query) };
  } catch (error) {
    return { error: errorMessage(error), isUnreachable: error instanceof UnreachableError };
  }
}
