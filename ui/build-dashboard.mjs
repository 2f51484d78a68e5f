/**
 * Bundles the dashboard into the Python package, where the result is committed.
 * With --check it writes nothing, and fails if the committed files are out of date.
 */

import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const UI_FOLDER = dirname(fileURLToPath(import.meta.url));
const OUTPUT_FOLDER = resolve(UI_FOLDER, "../talaria/frontends/serve/dashboard/static");
// The start of a path, up to the name of the innermost package: `…/node_modules/name` or `…/@scope/name`.
const PACKAGE_FOLDER = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/;
const LICENCE_FILE = /^(licen[cs]e|notice)/i;

/** Returns the folders of the packages that any of the bundled files come from, sorted. */
function packageFolders(bundledPaths) {
  const folders = new Set();
  for (const path of bundledPaths) {
    const match = PACKAGE_FOLDER.exec(path);
    if (match) folders.add(resolve(UI_FOLDER, match[0]));
  }
  return [...folders].sort();
}

/** Returns a package's section of THIRD-PARTY.txt. */
function licenceSection(folder) {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const fileNames = readdirSync(folder).filter((fileName) => LICENCE_FILE.test(fileName));
  if (fileNames.length === 0) throw new Error(`${name} is bundled, but has no licence file.`);

  const texts = fileNames.sort().map((fileName) => readFileSync(join(folder, fileName), "utf8").trim());
  const text = texts.join("\n\n").replaceAll("\r\n", "\n");
  return `======== ${name} ${version} ========\n\n${text}\n`;
}

function failIfStale({ path, text }) {
  if (existsSync(path) && readFileSync(path, "utf8") === text) return;
  console.error(`${path} is stale. Run \`npm run dashboard\`, and commit what it writes.`);
  process.exitCode = 1;
}

const { outputFiles, metafile } = await build({
  absWorkingDir: UI_FOLDER,
  entryPoints: { app: "src/dashboard/main.tsx" },
  outdir: OUTPUT_FOLDER,
  bundle: true,
  minify: true,
  target: "es2023",
  legalComments: "none",
  banner: { js: "/* Built by ui/build-dashboard.mjs. The licences are in THIRD-PARTY.txt. */" },
  logLevel: "warning",
  metafile: true,
  write: false,
});
const licences = packageFolders(Object.keys(metafile.inputs)).map(licenceSection).join("\n");
const files = [...outputFiles, { path: join(OUTPUT_FOLDER, "THIRD-PARTY.txt"), text: licences }];

if (process.argv.includes("--check")) {
  for (const file of files) failIfStale(file);
} else {
  mkdirSync(OUTPUT_FOLDER, { recursive: true });
  for (const { path, text } of files) writeFileSync(path, text);
}
