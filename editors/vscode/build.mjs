/** Bundles the extension, which runs in Node, and the chat view, which runs in a webview, into dist/. */

import { build } from "esbuild";

const sharedOptions = { bundle: true, minify: true, logLevel: "warning", target: "es2023", outdir: "dist" };

await build({
  ...sharedOptions,
  entryPoints: ["src/extension.ts"],
  platform: "node",
  external: ["vscode"],
  // VS Code logs an error when an extension so much as looks for `navigator`, as zod does.
  define: { navigator: "undefined" },
});
await build({ ...sharedOptions, entryPoints: { view: "src/webview.ts" } });
