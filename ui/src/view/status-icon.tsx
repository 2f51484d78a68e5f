/** The small icon that shows whether a tool call, a subagent or a step of the plan is done. */

const FAILED = { className: "failed", label: "failed" };
const ICONS: Record<string, { className: string; label: string }> = {
  pending: { className: "waiting", label: "waiting" },
  requires_action: { className: "waiting", label: "waiting for you" },
  in_progress: { className: "running", label: "running" },
  running: { className: "running", label: "running" },
  completed: { className: "done", label: "done" },
  end_turn: { className: "done", label: "done" },
  cancelled: { className: "failed", label: "cancelled" },
};

export function StatusIcon({ state }: { state: string }) {
  const { className, label } = ICONS[state] ?? FAILED;
  return <span class={`mark ${className}`} role="img" aria-label={label} title={label} />;
}
