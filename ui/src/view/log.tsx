/** The scrolling list of the chat's items. It draws only the latest, and follows them as they grow. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ChatItem, ChatStatus } from "../chat/messages";
import { findUndoableTurn, groupByParent, groupIntoTurns } from "../chat/turns";
import { ItemView } from "./items";
import { StatusIcon } from "./status-icon";
import { TurnSummary } from "./turn-summary";

const ITEMS_PER_PAGE = 100;
const NEAR_END_PX = 30;

export function ChatLog({ items, status }: { items: Map<string, ChatItem>; status: ChatStatus }) {
  const itemsByParent = groupByParent(items.values());
  const topLevelItems = itemsByParent.get(undefined) ?? [];
  const lastPrompt = topLevelItems.findLast((item) => item.kind === "user");
  const { logRef, isFollowing, onScroll } = useFollowEnd(lastPrompt?.id);
  const { firstIndex, showEarlier } = usePaging(topLevelItems.length, { isFollowing });

  const turns = groupIntoTurns(topLevelItems);
  const undoableTurn = findUndoableTurn(turns, status);
  const endedTurns = status.isBusy ? turns.slice(0, -1) : turns;
  const turnsByLastItem = new Map(endedTurns.map((turn) => [turn.items.at(-1), turn]));

  const renderItem = (item: ChatItem) => {
    const endedTurn = turnsByLastItem.get(item);
    return [
      <ItemView key={item.id} item={item} itemsByParent={itemsByParent} />,
      endedTurn && (
        <TurnSummary
          key={`${item.id}-end`}
          turn={endedTurn}
          itemsByParent={itemsByParent}
          canUndo={endedTurn === undoableTurn}
        />
      ),
    ];
  };

  return (
    <div
      class="log"
      role="log"
      aria-label="Conversation"
      aria-busy={status.isBusy}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: The log needs the focus to be scrolled with keys.
      tabIndex={0}
      ref={logRef}
      onScroll={(event) => onScroll(event.currentTarget)}
    >
      {topLevelItems.length === 0 && status.phase === "ready" && <Welcome />}
      {firstIndex > 0 && (
        <button type="button" class="quiet" onClick={showEarlier}>
          Show earlier messages
        </button>
      )}
      {topLevelItems.slice(firstIndex).flatMap(renderItem)}
      {status.isBusy && status.requests.length === 0 && <StatusIcon state="running" />}
    </div>
  );
}

/** Keeps the log scrolled to its end until the user scrolls up. A new prompt makes it follow again. */
function useFollowEnd(lastPromptId?: string) {
  const logRef = useRef<HTMLDivElement>(null);
  const scroll = useRef({ isFollowing: true, top: 0, lastPromptId }).current;
  if (lastPromptId !== scroll.lastPromptId) {
    scroll.lastPromptId = lastPromptId;
    scroll.isFollowing = true;
  }

  const scrollToEnd = () => {
    if (scroll.isFollowing) logRef.current?.scrollTo({ top: logRef.current.scrollHeight });
  };
  useLayoutEffect(scrollToEnd);
  // The log also changes size without being drawn again, as when a phone's keyboard opens.
  useLayoutEffect(() => {
    const observer = new ResizeObserver(scrollToEnd);
    if (logRef.current) observer.observe(logRef.current);
    return () => observer.disconnect();
  }, []);

  const onScroll = ({ scrollHeight, scrollTop, clientHeight }: Element) => {
    const isNearEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    const hasScrolledUp = scrollTop < scroll.top;
    if (isNearEnd) scroll.isFollowing = true;
    else if (hasScrolledUp) scroll.isFollowing = false;
    scroll.top = scrollTop;
  };
  return { logRef, isFollowing: scroll.isFollowing, onScroll };
}

/** Returns the index of the first item to draw, and a function that draws another page before it. */
function usePaging(itemCount: number, { isFollowing }: { isFollowing: boolean }) {
  const [drawnCount, setDrawnCount] = useState(ITEMS_PER_PAGE);
  const previousFirstIndex = useRef(0);

  let firstIndex = Math.max(itemCount - drawnCount, 0);
  // While the user reads further up, nothing is taken away from above.
  if (!isFollowing) firstIndex = Math.min(firstIndex, previousFirstIndex.current);
  previousFirstIndex.current = firstIndex;

  return { firstIndex, showEarlier: () => setDrawnCount(itemCount - firstIndex + ITEMS_PER_PAGE) };
}

function Welcome() {
  return (
    <div class="welcome faint">
      <h2>Talaria</h2>
      <p>Ask about your code, or for a change. Any turn can be undone.</p>
    </div>
  );
}
