/** Shows Markdown, and catches the clicks on its links. */

import { useMemo, useRef } from "preact/hooks";
import { markdownToHtml } from "./markdown-to-html";

export function Markdown({ text }: { text: string }) {
  const cache = useRef(new Map<string, string>()).current;
  const blocks = useMemo(() => markdownToHtml(text, cache), [text, cache]);
  return (
    <div class="markdown">
      {blocks.map((html) => (
        <div dangerouslySetInnerHTML={{ __html: html }} />
      ))}
    </div>
  );
}

/** Passes each click on a `data-link` inside `element` to `openLink`, which decides whether to follow it. */
export function interceptLinks(element: HTMLElement, openLink: (link: string) => void): void {
  element.addEventListener("click", (event) => {
    const link = (event.target as Element).closest<HTMLElement>("[data-link]")?.dataset.link;
    if (link === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    openLink(link);
  });
}
