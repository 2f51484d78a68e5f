/** The form on which the user answers a question of the agent's. */

import { useContext, useState } from "preact/hooks";
import type { Question, QuestionField } from "../chat/messages";
import { ViewContext } from "./context";
import { isEnterKey } from "./events";
import { escapeInvisible } from "./invisible-characters";
import { Markdown } from "./markdown";

export function QuestionCard({ question }: { question: Question }) {
  const { send } = useContext(ViewContext);
  const [values, setValues] = useState<Record<string, string>>({});
  const hasAnswer = Object.values(values).some((value) => value.trim());

  const submit = () => {
    if (hasAnswer) send({ type: "answer", requestId: question.id, values });
  };
  const decline = () => send({ type: "answer", requestId: question.id });

  return (
    <section class="ask" aria-label="Question">
      <Markdown text={escapeInvisible(question.title)} />
      {question.fields.map((field) => (
        <FieldInput
          field={field}
          questionId={question.id}
          onChange={(value) => setValues({ ...values, [field.name]: value })}
          onEnter={submit}
        />
      ))}
      <div class="buttons">
        <button type="button" class="primary" disabled={!hasAnswer} onClick={submit}>
          Answer
        </button>
        <button type="button" class="secondary" onClick={decline}>
          Answer in the chat
        </button>
      </div>
    </section>
  );
}

interface FieldInputProps {
  field: QuestionField;
  questionId: string;
  onChange(value: string): void;
  onEnter(): void;
}

/** Radio buttons for a field that has choices, and a text box for any other. */
function FieldInput({ field, questionId, onChange, onEnter }: FieldInputProps) {
  if (field.choices.length === 0) {
    return (
      <input
        aria-label={field.title}
        placeholder={field.title}
        onInput={(event) => onChange(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (isEnterKey(event)) onEnter();
        }}
      />
    );
  }
  return (
    <fieldset aria-label={field.title}>
      {field.choices.map((choice) => (
        <label>
          <input type="radio" name={`${questionId}-${field.name}`} onChange={() => onChange(choice)} />{" "}
          {escapeInvisible(choice)}
        </label>
      ))}
    </fieldset>
  );
}
