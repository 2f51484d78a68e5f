/** A short message at the bottom of any page. */

import { errorMessage } from "../chat/errors";
import { escapeInvisible } from "../view/invisible-characters";

const VISIBLE_MS = 6_000;

let hideTimer: ReturnType<typeof setTimeout>;
const toast = document.createElement("p");
toast.className = "toast";
toast.role = "status";
toast.addEventListener("click", hideToast);
document.body.append(toast);

/** Shows a message for a few seconds. */
export function showToast(text: string): void {
  setToast(text, { isError: false });
  hideTimer = setTimeout(hideToast, VISIBLE_MS);
}

/** Shows an error until it is clicked, or another message replaces it. */
export function showErrorToast(error: unknown): void {
  setToast(errorMessage(error), { isError: true });
}

function hideToast(): void {
  setToast("", { isError: false });
}

function setToast(text: string, { isError }: { isError: boolean }): void {
  clearTimeout(hideTimer);
  toast.textContent = escapeInvisible(text);
  toast.classList.toggle("error", isError);
}
