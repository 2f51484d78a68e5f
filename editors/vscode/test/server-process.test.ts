import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { findProgram } from "../src/server-process";

test("the program is found in the home, and never by a relative path", (context) => {
  const home = mkdtempSync(join(tmpdir(), "talaria-"));
  const cwd = process.cwd();
  const program = join(home, ".local", "bin", "talaria");
  context.after(() => {
    process.chdir(cwd);
    rmSync(home, { recursive: true });
  });
  mkdirSync(join(program, ".."), { recursive: true });
  for (const path of [program, join(home, "talaria")]) writeFileSync(path, "", { mode: 0o755 });
  process.chdir(home);
  const found = ["", "~/.local/bin/talaria", "./talaria"].map((setting) =>
    findProgram(setting, { PATH: ".:" }, home),
  );
  assert.deepEqual(found, [program, program, undefined]);
});
