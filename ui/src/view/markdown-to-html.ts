/** Renders Markdown so that what a model or a tool wrote stays text, with no tags, images or live links. */

import hljs from "highlight.js/lib/common";
import MarkdownIt from "markdown-it";
import { escapeReordering } from "./invisible-characters";

type Token = ReturnType<MarkdownIt["parse"]>[number];

const MAX_HIGHLIGHTED_LENGTH = 20_000;
const MAX_PATH_LENGTH = 300;
// Optional folders, a name with an extension, and an optional `:line`, `:line-line` or `:line:column`.
const PATH_SHAPE = /^(?:[\w.@-]*\/)*[\w@-][\w.@-]*\.[A-Za-z]\w{0,5}(?::\d+(?:[-:]\d+)?)?$/;
// A slash, a line number or a well-known extension tells a file from a dotted name such as `os.path`.
const SIGN_OF_FILE =
  /\/|:\d|\.(py|[cm]?[jt]sx?|json|md|toml|ya?ml|rs|go|[ch](pp)?|java|kt|rb|sh|css|html|txt)$/;
const ALLOWED_SCHEME = /^(https?|file):/i;
// A word and a colon start a URL, unless only a line number follows.
const ANY_SCHEME = /^[a-z][\w+-]*:(?!\d+$)/i;
// The position after each line ending, whether that is LF, CRLF or CR.
const LINE_END = /(?<=\n|\r(?!\n))/;

const markdown = new MarkdownIt({ html: false, linkify: true, highlight }).disable("image");
const { escapeHtml } = markdown.utils;

// Fuzzy links would take `main.py` for a web site.
markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
markdown.validateLink = (link) => ALLOWED_SCHEME.test(link) || !ANY_SCHEME.test(link);
markdown.renderer.rules.link_open = renderLinkStart;
markdown.renderer.rules.th_open = renderCellStart;
markdown.renderer.rules.td_open = renderCellStart;
markdown.renderer.rules.code_inline = renderInlineCode;

/**
 * Returns the HTML of each top-level block of the text.
 *
 * Pass the same `cache` each time that a streamed text grows, and only its last block is rendered again.
 */
export function markdownToHtml(text: string, cache = new Map<string, string>()): string[] {
  const environment = { references: {} };
  const tokens = markdown.parse(text, environment);
  const lines = text.split(LINE_END);
  // A block's HTML also depends on link definitions, which can be anywhere in the text.
  const linkDefinitions = JSON.stringify(environment);

  const previous = new Map(cache);
  cache.clear();
  return splitIntoBlocks(tokens).map((block) => {
    const [firstLine, endLine] = block[0]?.map ?? [];
    const key = linkDefinitions + lines.slice(firstLine, endLine).join("");
    const html =
      previous.get(key) ?? escapeReordering(markdown.renderer.render(block, markdown.options, environment));
    cache.set(key, html);
    return html;
  });
}

function splitIntoBlocks(tokens: Token[]): Token[][] {
  const blocks: Token[][] = [];
  for (const token of tokens) {
    const isClosingTag = token.nesting < 0;
    if (token.level === 0 && !isClosingTag) blocks.push([]);
    blocks.at(-1)?.push(token);
  }
  return blocks;
}

/** Returns highlighted HTML, or an empty string to have the code shown as plain text. */
function highlight(code: string, language: string): string {
  if (code.length >= MAX_HIGHLIGHTED_LENGTH || !hljs.getLanguage(language)) return "";
  return hljs.highlight(code, { language }).value;
}

function renderLinkStart(tokens: Token[], index: number): string {
  const link = tokens[index]?.attrGet("href") ?? "";
  // The parser has percent-encoded the link, which must be undone for a path.
  return inertLinkStart(ALLOWED_SCHEME.test(link) ? link : markdown.normalizeLinkText(link));
}

/** Gives a column's alignment as `align`, because the page's security policy forbids `style`. */
function renderCellStart(tokens: Token[], index: number): string {
  const cell = tokens[index];
  const alignment = cell?.attrGet("style")?.replace("text-align:", "") ?? "left";
  return `<${cell?.tag} align="${alignment}">`;
}

/** Makes code that looks like a file's path into a link, unless it is inside a link already. */
function renderInlineCode(tokens: Token[], index: number): string {
  const text = tokens[index]?.content ?? "";
  const html = `<code>${escapeHtml(text)}</code>`;
  if (!looksLikePath(text) || isInsideLink(tokens, index)) return html;
  return `${inertLinkStart(text)}${html}</a>`;
}

function looksLikePath(text: string): boolean {
  return text.length < MAX_PATH_LENGTH && PATH_SHAPE.test(text) && SIGN_OF_FILE.test(text);
}

function isInsideLink(tokens: Token[], index: number): boolean {
  const lastLinkTag = tokens.slice(0, index).findLast(({ type }) => type.startsWith("link_"));
  return lastLinkTag?.type === "link_open";
}

/** Returns an `<a>` tag that leads nowhere by itself. A click handler reads its `data-link` instead. */
function inertLinkStart(link: string): string {
  const escaped = escapeHtml(link);
  return `<a href="#" data-link="${escaped}" title="${escaped}">`;
}
