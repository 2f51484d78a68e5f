/** Markdown to HTML in which what a model or tool wrote stays text: no tags, images or live addresses. */

import hljs from "highlight.js/lib/common";
import MarkdownIt from "markdown-it";

const MOST_HIGHLIGHTED = 20_000;
const PATH = /^(?:[\w.@-]*\/)*[\w@-][\w.@-]*\.[A-Za-z]\w{0,5}(?::\d+(?:[-:]\d+)?)?$/;
const FILE_ENDING =
  /\/|:\d|\.(py|[cm]?[jt]sx?|json|md|toml|ya?ml|rs|go|[ch](pp)?|java|kt|rb|sh|css|html|txt)$/;

// What is invisible by itself, but part of an emoji or a word. The server keeps the same: agent/visible_text.py.
const ORDINARY = [
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}])\ufe0f?\u200d(?=\p{Extended_Pictographic})/u,
  /(?<=\p{Extended_Pictographic})(?:\ufe0e|\ufe0f)|(?<=[\d#*])\ufe0f(?=\u20e3)/u,
  /(?<=\u{1f3f4})\u{e0067}\u{e0062}[\u{e0061}-\u{e007a}]{3}\u{e007f}/u,
  /(?<=[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u1820-\u18aa])(?:\u200c|\u200d)(?![!-~])/u,
  /(?<=\p{Script=Han}|[\u1820-\u18aa])\p{Variation_Selector}|[\n\t\u0600-\u0605\u06dd]/u,
].map(({ source }) => source);
const UNSEEN = new RegExp(`(${ORDINARY.join("|")})|[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}\\p{DI}]`, "gu");
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

const markdown = new MarkdownIt({
  html: false,
  linkify: true,
  highlight: (code, language) =>
    code.length < MOST_HIGHLIGHTED && hljs.getLanguage(language)
      ? hljs.highlight(code, { language }).value
      : "",
}).disable("image");
const asText = markdown.utils.escapeHtml;

markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // else main.py is a web site
markdown.validateLink = (link) => /^(https?|file):/i.test(link) || !/^[a-z][\w+-]*:(?!\d+$)/i.test(link);
markdown.renderer.rules.link_open = (tokens, place) => {
  const link = tokens[place]?.attrGet("href") ?? "";
  return anchor(/^(https?|file):/i.test(link) ? link : markdown.normalizeLinkText(link));
};
// A page's policy forbids the style attribute, in which a column's alignment comes.
markdown.renderer.rules.th_open = markdown.renderer.rules.td_open = (tokens, place) =>
  `<${tokens[place]?.tag} align="${tokens[place]?.attrGet("style")?.replace("text-align:", "") ?? "left"}">`;
markdown.renderer.rules.code_inline = (tokens, place) => {
  const text = tokens[place]?.content ?? "";
  const code = `<code>${asText(text)}</code>`;
  const isFile = text.length < 300 && PATH.test(text) && FILE_ENDING.test(text);
  return isFile &&
    tokens.slice(0, place).findLast(({ type }) => type.startsWith("link_"))?.type !== "link_open"
    ? `${anchor(text)}${code}</a>`
    : code;
};

/** The HTML of each top-level block. `known` keeps them, so that a streamed text costs only its last. */
export function toHtml(text: string, known = new Map<string, string>()): string[] {
  const [env, lines, earlier] = [{ references: {} }, text.split(/(?<=\n|\r(?!\n))/), new Map(known)];
  const tokens = markdown.parse(text, env);
  const starts = tokens.flatMap((token, place) => (token.level === 0 && token.nesting >= 0 ? [place] : []));
  known.clear();
  return starts.map((start, place) => {
    const source = `${JSON.stringify(env)}${lines.slice(...(tokens[start]?.map ?? [])).join("")}`;
    const block = tokens.slice(start, starts[place + 1]);
    const html =
      earlier.get(source) ??
      markdown.renderer.render(block, markdown.options, env).replace(REORDERING, spelt);
    known.set(source, html);
    return html;
  });
}

/** With the characters that hide or reorder text spelt out, for what the user is to approve. */
export function visible(text: string): string {
  return text.replace(UNSEEN, (character, ordinary) => ordinary ?? spelt(character));
}

function spelt(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

function anchor(link: string): string {
  return `<a href="#" data-link="${asText(link)}" title="${asText(link)}">`;
}
