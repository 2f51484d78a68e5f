/** Sends the chat's state to the view, with all the changes of a short interval in one message. */

import type { ChatStatus, MessageToView } from "./messages";
import type { Transcript } from "./transcript";

const BATCH_INTERVAL_MS = 30;

export class ViewUpdater {
  private timer?: ReturnType<typeof setTimeout>;
  private needsAllItems = true;

  constructor(
    private readState: () => { transcript: Transcript; status: ChatStatus },
    private postToView: (message: MessageToView) => void,
  ) {}

  /** Soon sends the status, and the items that have changed. */
  scheduleUpdate(): void {
    this.timer ??= setTimeout(() => this.sendUpdate(), BATCH_INTERVAL_MS);
  }

  /** Soon sends the status and every item, to replace all that the view has. */
  scheduleReset(): void {
    this.needsAllItems = true;
    this.scheduleUpdate();
  }

  private sendUpdate(): void {
    const reset = this.needsAllItems;
    this.needsAllItems = false;
    this.timer = undefined;

    const { transcript, status } = this.readState();
    const changedItems = transcript.takeChangedItems();
    const items = reset ? [...transcript.items.values()] : changedItems;
    this.postToView({ type: "state", reset, items, status });
  }
}
