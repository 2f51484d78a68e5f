/** Shows an approval or a question. Neither takes the focus, so a key meant for something else cannot answer. */

import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import type { UserRequest } from "../chat/messages";
import { ApprovalCard } from "./approval-card";
import { ViewContext } from "./context";
import { QuestionCard } from "./question-card";

/** Escape inside the card stops the turn. If the card goes while it has the focus, the message box gets it. */
export function RequestCard({ request }: { request: UserRequest }) {
  const { send } = useContext(ViewContext);
  const cardRef = useRef<HTMLDivElement>(null);

  useLayoutEffect(() => {
    const card = cardRef.current;
    card?.addEventListener("keydown", (event) => {
      if (event.key === "Escape") send({ type: "stop" });
    });
    return () => {
      if (card?.contains(document.activeElement)) document.querySelector("textarea")?.focus();
    };
  }, [send]);

  return (
    <div class="holder" ref={cardRef}>
      {request.kind === "approval" ? (
        <ApprovalCard approval={request} />
      ) : (
        <QuestionCard question={request} />
      )}
    </div>
  );
}
