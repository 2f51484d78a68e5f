import { showToast } from "./toast";

/** Opens a web address in a new tab. Any other link is refused, because a model may have written it. */
export function openLink(link: string): void {
  if (/^https?:\/\//i.test(link)) window.open(link, "_blank", "noopener,noreferrer");
  else showToast(`Only an editor can open ${link}`);
}
