/** The controls around the message box: the session's options, and how much context and money it has used. */

import type { SessionConfigOption, UsageUpdate } from "@agentclientprotocol/sdk";
import { useContext } from "preact/hooks";
import { talariaMeta } from "../chat/content";
import { ViewContext } from "./context";

export const formatCompact = new Intl.NumberFormat("en", { notation: "compact" }).format;

/** A drop-down list for each of the session's options, such as its mode and its model. */
export function OptionPickers({ options }: { options: SessionConfigOption[] }) {
  const selectOptions = options.filter((option) => option.type === "select");
  return (
    <div class="pickers">
      {selectOptions.map((option) => (
        <OptionPicker option={option} />
      ))}
    </div>
  );
}

function OptionPicker({ option }: { option: Extract<SessionConfigOption, { type: "select" }> }) {
  const { send } = useContext(ViewContext);
  // The choices may come in groups, which are flattened.
  const choices = option.options.flatMap((entry) => ("options" in entry ? entry.options : [entry]));
  return (
    <select
      aria-label={option.name}
      title={option.name}
      value={option.currentValue}
      onChange={(event) => send({ type: "configure", optionId: option.id, value: event.currentTarget.value })}
    >
      {choices.map((choice) => (
        <option value={choice.value}>{choice.name}</option>
      ))}
    </select>
  );
}

export function UsageMeter({ usage }: { usage: UsageUpdate }) {
  return (
    <div class="meter faint">
      <progress aria-label="Context used" value={usage.used} max={usage.size} />
      {formatCompact(usage.used)} of {formatCompact(usage.size)} tokens{costSuffix(usage)}
    </div>
  );
}

function costSuffix({ cost }: UsageUpdate): string {
  if (!cost) return "";
  const decimals = cost.amount < 1 ? 3 : 2;
  const suffix = ` · $${cost.amount.toFixed(decimals)}`;
  return talariaMeta(cost).orMore ? `${suffix} or more` : suffix;
}
