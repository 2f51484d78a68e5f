/** The ACP client of one chat. It holds the state, so that a view can come and go. */

import * as acp from "@agentclientprotocol/sdk";
import { Asks, type AskWatcher } from "./asks";
import type { FromView, Status, ToView } from "./messages";
import { joinDiffs, Transcript } from "./transcript";

const { agent, client } = acp.methods;
const AUTH_REQUIRED = -32000;
const UNKNOWN_SESSION = -32002;
const SHUTTING_DOWN = -32010;
const FRAME_MS = 30;
const MOST_RESENT = 2;
const MOVES_HEAD = /^\/(undo|redo|rewind\s+\d+)\b/i;
const SKIPS_QUEUE = /^\/(steer|subagents\s+cancel)\s/i;
const ENDINGS: Record<string, string> = {
  cancelled: "Stopped.",
  max_tokens: "The turn stopped at a limit of tokens.",
  max_turn_requests: "The turn stopped at a limit.",
  refusal: "The model refused.",
};

export interface Surroundings extends AskWatcher {
  name: string;
  version: string;
  /** The server is known to be a resident host, which runs a prompt once however often it is sent. */
  isResident?: boolean;
  buffers?: { read(path: string): Promise<string>; write(path: string, text: string): Promise<void> };
  folders(): string[];
  post(message: ToView): void;
  sessionOpened(session: string): void;
  turnEnded(isWhole: boolean): void;
}

/** What a resident host says of each turn of a session, whichever client has sent it. */
interface TurnNews {
  sessionId: string;
  state: "running" | "idle";
  isOwn: boolean;
  key: string;
  rewound?: boolean;
}

interface Prompt {
  key: string;
  session: string;
  wasHeard?: boolean; // by a resident host
  resent?: number;
  text: string;
  blocks: acp.ContentBlock[];
  state: "queued" | "shown" | "stopping";
}

export class Conversation {
  readonly asks: Asks;
  transcript = new Transcript("");
  private connection?: acp.ClientConnection;
  private state = fresh();
  private isStale = false; // the transcript differs from the history, as after an undo
  private prompts: Prompt[] = []; // the running one, then the queue
  private unheard: Prompt[] = []; // that a lost connection may have swallowed
  private isShared = false; // so the server says when a turn begins
  private isWatching = false; // another client's turn
  private opening: Promise<void> = Promise.resolve();
  private timer?: ReturnType<typeof setTimeout>;
  private mustReset = true;

  constructor(private around: Surroundings) {
    this.asks = new Asks({
      asked: (id, diffs) => {
        this.show();
        around.asked(id, diffs);
      },
      settled: (id) => {
        this.show();
        around.settled(id);
      },
    });
  }

  get isBusy(): boolean {
    return this.prompts.length > 0 || this.isWatching;
  }

  /** Whether to leave now would cut anything short. */
  get hasWork(): boolean {
    if (this.isShared) return false;
    return this.isBusy || (this.connection !== undefined && this.transcript.hasRunningSubagents());
  }

  get closed(): Promise<void> | undefined {
    return this.connection?.closed;
  }

  /** Goes on with `session` if the server still has it. An editor is otherwise given a new one. */
  connect(stream: acp.Stream, session?: string): Promise<void> {
    const { buffers } = this.around;
    const app = acp
      .client({ name: this.around.name })
      .onNotification(client.session.update, ({ params }) => this.take(params))
      .onNotification(
        "_talaria/turn",
        (params) => params as TurnNews,
        ({ params }) => this.hear(params),
      )
      .onRequest(client.session.requestPermission, ({ params, signal }) => this.asks.approve(params, signal))
      .onRequest(client.elicitation.create, ({ params, signal }) => this.asks.question(params, signal));
    if (buffers) {
      app
        .onRequest(client.fs.readTextFile, async ({ params }) => ({
          content: await buffers.read(params.path),
        }))
        .onRequest(client.fs.writeTextFile, ({ params }) => buffers.write(params.path, params.content));
    }
    const connection = app.connect(stream);
    this.disconnect();
    this.connection = connection;
    return this.whileOpening(connection, async () => {
      await connection.agent.request(agent.initialize, {
        protocolVersion: acp.PROTOCOL_VERSION,
        clientInfo: { name: this.around.name, version: this.around.version },
        clientCapabilities: {
          fs: { readTextFile: Boolean(buffers), writeTextFile: Boolean(buffers) },
          session: { notices: {} },
          elicitation: { form: {} },
          subagents: {},
          _meta: { talaria_changed: true, talaria_turns: true },
        },
      });
      await this.enter(connection, session);
    });
  }

  disconnect(): void {
    this.connection?.close();
    this.connection = undefined;
    if (this.around.isResident)
      this.unheard.push(...this.prompts.filter((each) => !each.wasHeard && each.state !== "stopping"));
    [this.prompts, this.isWatching, this.isShared] = [[], false, Boolean(this.around.isResident)];
    this.asks.cancelAll();
    this.set({ phase: "starting", obstacle: undefined });
  }

  /** A stored session, or else a new one. It ends what runs in the present one, unless that is shared. */
  open(session?: string): Promise<void> {
    const { connection } = this;
    if (!connection) return this.opening;
    return this.whileOpening(connection, async () => {
      const sessionId = this.transcript.session;
      if (sessionId && sessionId !== session)
        await connection.agent.request(agent.session.close, { sessionId });
      await this.enter(connection, session);
    });
  }

  block(obstacle: Status["obstacle"]): void {
    this.set({ phase: "blocked", obstacle });
  }

  /** False if the prompt was not run, so that the user can be given it back. */
  async send(text: string, attached: acp.ContentBlock[]): Promise<boolean> {
    await this.opening;
    const { connection, transcript } = this;
    if (!connection || this.state.phase !== "ready") return false;
    const blocks = [...(text ? [{ type: "text" as const, text }] : []), ...attached];
    const prompt: Prompt = { key: newKey(), session: transcript.session, text, blocks, state: "queued" };
    if (!this.isBusy || SKIPS_QUEUE.test(text)) this.begin(prompt);
    return this.deliver(connection, prompt);
  }

  /** The messages of a view that need nothing of its host. */
  async obey(message: FromView): Promise<void> {
    if (message.type === "stop") await this.stop();
    if (message.type === "stopSubagent") await this.stop(message.session);
    if (message.type === "approve" || message.type === "answer") this.asks.reply(message);
    if (message.type === "configure") await this.configure(message.option, message.value);
  }

  private async deliver(connection: acp.ClientConnection, prompt: Prompt): Promise<boolean> {
    const { transcript } = this;
    this.prompts.push(prompt);
    this.set({ notice: undefined });
    let ending: string | undefined;
    let hasRun = true;
    try {
      const request = {
        sessionId: prompt.session,
        prompt: prompt.blocks,
        _meta: { talaria: { key: prompt.key } },
      };
      const reply = await connection.agent.request<acp.PromptResponse>(agent.session.prompt, request);
      ending = ENDINGS[reply.stopReason];
      hasRun = !(reply._meta?.talaria as { withdrawn?: boolean } | undefined)?.withdrawn;
    } catch (error) {
      ending = describe(error);
      hasRun = !(error instanceof acp.RequestError && error.code === SHUTTING_DOWN);
    }
    if (connection !== this.connection || connection.signal.aborted) return true; // the replay will show it
    const isWithdrawn = prompt.state !== "shown" && !hasRun;
    // It began before Stop reached the server, and only a replay can put it in its place.
    if (prompt.state === "stopping" && hasRun && transcript === this.transcript) this.isStale = true;
    if (transcript === this.transcript) await this.end(prompt, isWithdrawn ? undefined : ending);
    return !isWithdrawn;
  }

  async stop(sessionId = this.transcript.session): Promise<void> {
    const isAll = sessionId === this.transcript.session;
    for (const prompt of this.prompts) if (isAll && prompt.state === "queued") prompt.state = "stopping";
    await this.connection?.agent.notify(agent.session.cancel, { sessionId });
    if (isAll) this.asks.cancelAll();
  }

  /** Lets undo tell the user's save from the writes of a command that is running. */
  async reportSave(uri: string): Promise<void> {
    const sessionId = this.transcript.session;
    if (sessionId) await this.connection?.agent.notify("document/didSave", { sessionId, uri });
  }

  private async configure(configId: string, value: string): Promise<void> {
    try {
      const request = { sessionId: this.transcript.session, configId, value };
      const reply = await this.connection?.agent.request<acp.SetSessionConfigOptionResponse>(
        agent.session.setConfigOption,
        request,
      );
      if (reply) this.set({ options: reply.configOptions, notice: undefined });
    } catch (error) {
      this.set({ notice: { title: describe(error) } });
    }
  }

  async history(): Promise<acp.SessionInfo[]> {
    await this.opening;
    const sessions: acp.SessionInfo[] = [];
    let cursor: string | null | undefined;
    do {
      const page = await this.connection?.agent.request(agent.session.list, {
        cwd: this.state.roots[0],
        cursor,
      });
      sessions.push(...(page?.sessions ?? []));
      cursor = page?.nextCursor;
    } while (cursor);
    return sessions.filter((session) => session.title);
  }

  diffsOf(ids: string[], path?: string): acp.Diff[] {
    const all = joinDiffs(ids.flatMap((id) => this.transcript.diffs.get(id) ?? this.asks.diffsOf(id)));
    return all.filter((diff) => (path ?? diff.path) === diff.path);
  }

  /** For a view that has just come. */
  showAll(): void {
    this.mustReset = true;
    this.show();
  }

  private begin(prompt: Prompt): void {
    prompt.state = "shown";
    this.transcript.addPrompt(prompt.blocks);
  }

  private async end(prompt: Prompt, ending?: string): Promise<void> {
    if ((this.prompts[0] === prompt && !this.isShared) || ending) this.transcript.endTurn(ending);
    this.prompts = this.prompts.filter((each) => each !== prompt);
    if (this.prompts[0]?.state === "queued" && !this.isShared) this.begin(this.prompts[0]);
    this.isStale ||= MOVES_HEAD.test(prompt.text);
    this.set({ notice: undefined });
    if (this.isBusy) return;
    if (!MOVES_HEAD.test(prompt.text)) this.around.turnEnded(!ending);
    if (this.isStale) await this.open(this.transcript.session);
  }

  private hear({ sessionId, state, isOwn, key, rewound }: TurnNews): void {
    if (sessionId !== this.transcript.session) return;
    const prompt = this.prompts.find((each) => each.key === key);
    [this.isShared, this.isWatching] = [true, state === "running" && !prompt];
    if (state === "idle") this.transcript.endTurn();
    if (prompt && state === "running") {
      // One that an earlier connection sent is told like another client's.
      if (isOwn && prompt.state !== "shown") this.begin(prompt);
      Object.assign(prompt, { state: "shown", wasHeard: true });
    }
    this.isStale ||= Boolean(rewound);
    this.set({ notice: undefined });
    if (this.isStale && !this.isBusy) void this.open(sessionId);
  }

  private whileOpening(connection: acp.ClientConnection, work: () => Promise<void>): Promise<void> {
    this.set({ phase: "starting", obstacle: undefined });
    this.opening = this.opening.then(work).catch((error) => {
      if (connection.signal.aborted) return; // whoever started the server knows why
      const needsModel = error instanceof acp.RequestError && error.code === AUTH_REQUIRED;
      const title = needsModel ? "Choose a model" : "The session did not open";
      this.block({ title, text: describe(error), remedy: needsModel ? "setup" : "restart" });
    });
    return this.opening;
  }

  private async enter(connection: acp.ClientConnection, sessionId?: string): Promise<void> {
    const [cwd = "", ...additionalDirectories] = this.around.folders();
    const where = { cwd, additionalDirectories, mcpServers: [] };
    this.state = { ...fresh(), roots: this.around.folders(), commands: this.state.commands };
    this.transcript = new Transcript(sessionId ?? "");
    [this.prompts, this.isStale, this.isWatching] = [[], false, false];
    this.showAll();
    let options: acp.SessionConfigOption[] | null | undefined;
    if (sessionId) {
      try {
        options = (await connection.agent.request(agent.session.load, { sessionId, ...where })).configOptions;
      } catch (error) {
        if (error instanceof acp.RequestError && error.code === UNKNOWN_SESSION && !this.around.isResident)
          return this.enter(connection);
        this.transcript = new Transcript("");
        throw error;
      }
    } else {
      const created = await connection.agent.request<acp.NewSessionResponse>(agent.session.new, where);
      [this.transcript, options] = [new Transcript(created.sessionId), created.configOptions];
    }
    this.around.sessionOpened(this.transcript.session);
    this.set({ phase: "ready", options: options ?? [] });
    const again = this.unheard.filter((prompt) => prompt.session === sessionId);
    this.unheard = this.unheard.filter((prompt) => !again.includes(prompt));
    for (const { resent = 0, ...prompt } of again) {
      if (resent < MOST_RESENT)
        void this.deliver(connection, { ...prompt, state: "queued", resent: resent + 1 });
      else this.giveUp(prompt);
    }
  }

  private giveUp({ text }: Prompt): void {
    this.transcript.endTurn("The connection broke each time that this prompt was sent. It may be too large.");
    this.around.post({ type: "unsent", text, attachments: [] });
  }

  private take({ sessionId, update }: acp.SessionNotification): void {
    if (!this.transcript.has(sessionId)) return;
    this.transcript.take(sessionId, update);
    this.show();
    if (update.sessionUpdate === "notice" && update.severity === "info") this.set({ notice: update });
    if (sessionId !== this.transcript.session) return;
    if (update.sessionUpdate === "plan") this.set({ plan: update.entries });
    if (update.sessionUpdate === "usage_update") this.set({ usage: update });
    if (update.sessionUpdate === "config_option_update") this.set({ options: update.configOptions });
    if (update.sessionUpdate === "available_commands_update")
      this.set({ commands: update.availableCommands });
  }

  private set(changes: Partial<Status>): void {
    Object.assign(this.state, changes);
    this.show();
  }

  private show(): void {
    this.timer ??= setTimeout(() => {
      const [reset, changed] = [this.mustReset, this.transcript.takeChanged()];
      [this.timer, this.mustReset] = [undefined, false];
      const queued = this.prompts.filter((prompt) => prompt.state === "queued").map((prompt) => prompt.text);
      const status = { ...this.state, isBusy: this.isBusy, queued, asks: this.asks.list() };
      this.around.post({
        type: "state",
        reset,
        items: reset ? [...this.transcript.items.values()] : changed,
        status,
      });
    }, FRAME_MS);
  }
}

function fresh(): Status {
  const lists = { queued: [], asks: [], plan: [], options: [], commands: [] };
  return { phase: "starting", roots: [], isBusy: false, ...lists };
}

/** Not randomUUID, which a page lacks unless it has TLS or is on loopback. */
function newKey(): string {
  return [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("-");
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
