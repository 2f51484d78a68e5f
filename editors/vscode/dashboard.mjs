/** Builds the dashboard into the Python package, where it is committed. With --check, fails if that is stale. */

import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";

const outdir = "../../talaria/frontends/serve/dashboard/static";
const { outputFiles, metafile } = await build({
  entryPoints: { app: "src/dashboard/main.tsx" },
  outdir,
  bundle: true,
  minify: true,
  target: "es2023",
  legalComments: "none",
  banner: { js: "/* Built by editors/vscode/dashboard.mjs. The licences are in THIRD-PARTY.txt. */" },
  logLevel: "warning",
  metafile: true,
  write: false,
});

function licenceOf(folder) {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const names = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  if (!names.length) throw new Error(`${name} is bundled, but has no licence file.`);
  const texts = names.sort().map((file) => readFileSync(join(folder, file), "utf8").trim());
  return `======== ${name} ${version} ========\n\n${texts.join("\n\n").replaceAll("\r\n", "\n")}\n`;
}

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [],
);
const licences = [...new Set(folders)].sort().map(licenceOf).join("\n");
const files = [...outputFiles, { path: join(outdir, "THIRD-PARTY.txt"), text: licences }];
mkdirSync(outdir, { recursive: true });
for (const { path, text } of files) {
  if (!process.argv.includes("--check")) writeFileSync(path, text);
  else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`${path} is stale. Run \`npm run dashboard\`, and commit what it writes.`);
    process.exitCode = 1;
  }
}
