/** Real VS Code, as code-server in headless Chromium, with the packaged extension and the real server.
 *
 * tests/real/test_vscode.py prepares the machine and runs this.
 */

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { after, afterEach, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

const { ADDRESS, CHROMIUM, PROJECT, REPLIES, DATA, EDITOR_PID, TALARIA_TEST_SCREENSHOTS } = process.env;
const prices = () => readFileSync(`${PROJECT}/prices.py`, "utf8");
const calling = (name, args) => ({ tool_calls: [{ name, arguments: args }] });
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 60_000);
const FIRST_TRY_MS = PATIENCE_MS / 6;
let browser, page, chat, unfinished;

const button = (name) => chat.getByRole("button", { name, exact: true });
const message = () => chat.getByRole("textbox", { name: "Message" });
const sees = (text) => chat.getByRole("log").getByText(text).last().waitFor();
const isIdle = () => chat.locator(".log[aria-busy=false]").waitFor();

function servers(pattern) {
  return String(spawnSync("pgrep", ["-s", EDITOR_PID, "-f", pattern]).stdout).match(/\d+/g) ?? [];
}

/** Each step goes on in the window that the last one left, so none is tried after a failure. */
function step(name, run) {
  test(name, async (context) => {
    if (unfinished) return context.skip(`"${unfinished}" failed`);
    unfinished = name;
    await run();
    unfinished = undefined;
  });
}

async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `Never true: ${condition}`);
    await setTimeout(50);
  }
}

function retrying(what, again) {
  return (error) => {
    console.log(`Trying ${what} again: ${error.message}`);
    return again();
  };
}

/** In a browser, VS Code often misses the folders of a workspace file that it has not cached yet. */
async function openWorkspace(path, folder) {
  const root = page.getByRole("treeitem", { name: folder, exact: true });
  await page.goto(`${ADDRESS}/?workspace=${path}`);
  await root.waitFor({ timeout: FIRST_TRY_MS }).catch(retrying("the workspace", () => page.reload()));
  await root.waitFor();
}

/** VS Code gives a view the focus a moment late, which closes a palette that has opened meanwhile. */
async function command(name) {
  const pick = async (timeout) => {
    await page.keyboard.press("F1");
    await page.locator(".quick-input-box input").fill(`>${name}`, { timeout });
    await page.locator(".quick-input-list .monaco-list-row", { hasText: name }).first().click({ timeout });
  };
  await pick(FIRST_TRY_MS).catch(retrying(name, () => pick(PATIENCE_MS)));
}

async function send(text, key = "Enter") {
  await chat.getByRole("combobox", { name: "Mode", exact: true }).waitFor();
  await message().fill(text);
  await message().press(key);
}

async function newSession(replies) {
  writeFileSync(REPLIES, JSON.stringify(replies));
  await command("Talaria: New Session");
  await sees("Ask about your code");
}

function configure(scope, changes) {
  const path = `${DATA}/${scope}/settings.json`;
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), ...changes }));
}

async function photograph(name) {
  if (!TALARIA_TEST_SCREENSHOTS) return;
  await page.waitForTimeout(1000);
  await page.screenshot({ path: `${TALARIA_TEST_SCREENSHOTS}/vscode-${name}.png` });
}

before(async () => {
  const args = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"];
  browser = await chromium.launch({ executablePath: CHROMIUM, args });
  page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
  page.setDefaultTimeout(PATIENCE_MS);
  chat = page.frameLocator("iframe.webview").frameLocator("#active-frame");
  await page.goto(`${ADDRESS}/?folder=${PROJECT}`);
  await page.getByRole("treeitem", { name: "prices.py", exact: true }).dblclick();
  await page.locator(".view-line", { hasText: "subtotal" }).first().waitFor();
  const sash = { x: 348, y: 400 };
  await page.mouse.move(sash.x, sash.y);
  await page.mouse.down();
  await page.mouse.move(sash.x + 110, sash.y);
  await page.mouse.up();
});
after(() => browser.close());
afterEach((context) => photograph(`after-${context.name.split(" ").slice(0, 3).join("-")}`));

step("a turn with an unsaved buffer, approvals, a diff and a command; a reload; an undo", async () => {
  await page.locator(".view-lines").first().click();
  await page.keyboard.press("Control+End");
  await page.keyboard.insertText("# not saved");
  await page.locator(".tab.dirty").waitFor();
  await page.locator('.activitybar a[aria-label^="Talaria"]').click();
  await button("Remove prices.py").waitFor();
  await send("Fix the failing test");

  await chat.locator(".ask .whole", { hasText: "python3 -B -m unittest" }).waitFor();
  await photograph("command");
  await button("Allow once").click();
  await page.locator(".monaco-diff-editor .view-line", { hasText: "100" }).first().waitFor();
  assert.doesNotMatch(prices(), /100|not saved/);
  await photograph("diff");
  await button("Allow once").click();
  await chat.locator(".ask .whole").waitFor();
  await button("Allow once").click();
  await button("Undo").waitFor();
  assert.match(prices(), /\/\/ 100[^$]*# not saved/);
  assert.equal(await page.locator(".tab.dirty, .monaco-diff-editor:visible").count(), 0);
  await chat.locator(".call .title").last().click();
  await sees(/OK/);

  configure("User", { "workbench.colorTheme": "Default Dark Modern" });
  await page.reload();
  await sees("ran the tests again");
  await chat.getByRole("link", { name: "prices.py:7" }).click();
  await page.getByText("Ln 7, Col 1").waitFor();
  await photograph("done");

  await button("Undo").click();
  await sees("Took back");
  await chat.getByText("ran the tests again").waitFor({ state: "detached" });
  assert.doesNotMatch(prices(), /100/);
  assert.match(prices(), /# not saved/);
});

step("a model's text stays text, and a rejection carries its reason", async () => {
  const text =
    '<img src=x onerror="1"> ![a](http://127.0.0.1:9/a.png) [b](command:x)\n```py\ndef f(): ...\n```';
  await newSession([
    { text, ...calling("run_command", { command: "touch a\u202eb" }) },
    { text: "As you say." },
  ]);
  await send("Show me");
  assert.equal(await chat.locator(".ask .whole").textContent(), "touch a\\u202eb");
  await chat.getByLabel("Reason to reject").fill("Use a plain name");
  await chat.getByLabel("Reason to reject").press("Enter");
  await sees("As you say.");
  assert.equal(await chat.locator("img, [data-link^=command]").count(), 0);
  await chat.locator(".hljs-keyword", { hasText: "def" }).waitFor();
});

step("a plan, a question, a subagent, a mention and a mode", async () => {
  await newSession([
    calling("update_plan", {
      steps: [
        { text: "Look", status: "completed" },
        { text: "Mend", status: "in_progress" },
      ],
    }),
    calling("ask_user", { question: "Round up or down?", options: ["Up", "Down"] }),
    calling("delegate", { tasks: [{ goal: "Find where prices are rounded", role: "scout" }] }),
    { text: "Rounding down." },
  ]);
  await chat.getByRole("combobox", { name: "Mode", exact: true }).selectOption("plan");
  await message().pressSequentially("See @TEST_");
  await chat.getByRole("option", { name: "test_prices.py" }).waitFor();
  await message().press("Tab");
  await message().press("Enter");
  await chat.getByRole("radio", { name: "Down" }).check();
  await photograph("question");
  await button("Answer").click();
  await sees("Rounding down.");
  await chat.getByText("Plan: 1 of 2 done").waitFor();
  await chat.getByRole("button", { name: /scout-1/ }).click();
  await chat.getByRole("region", { name: "Subagent scout-1" }).getByText("At line 7.").waitFor();
  await chat.locator(".user .chip", { hasText: "test_prices.py" }).waitFor();
});

step("live output, the queue, stop, a crash and the history", async () => {
  await newSession([
    calling("run_command", { command: "echo $((6 * 7)); sleep 600" }),
    { text: "Back again." },
  ]);
  await send("Wait a while");
  await chat.locator(".output", { hasText: "42" }).waitFor();
  await send("And then");
  await chat.getByText("Queued: And then").waitFor();
  await button("Stop").click();
  await isIdle();
  await button("Send").and(chat.locator(":enabled")).waitFor();
  assert.equal(await message().inputValue(), "And then");

  for (const pid of servers("talaria acp")) process.kill(Number(pid), "SIGKILL");
  await sees("The turn was cancelled"); // which only a replay says
  await send("Still there?");
  await sees("Back again.");

  await command("Talaria: Session History");
  await chat.getByLabel("Search sessions").fill("show");
  await chat.getByLabel("Search sessions").press("Enter");
  await sees("As you say.");
});

step("a code action, and a notification when the chat is hidden", async () => {
  await newSession([{ text: "It adds up the prices and takes off a discount.", delay_s: 0.4 }]);
  await page.locator(".view-line", { hasText: "subtotal" }).first().click();
  await page.keyboard.press("Control+a");
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("Explain with Talaria").waitFor();
  await page.keyboard.press("Enter");
  await sees("Explain this code.");
  await page.locator('.activitybar a[aria-label^="Explorer"]').click();
  await page.locator(".notification-toast", { hasText: "Talaria has finished." }).getByText("Show").click();
  await sees("takes off a discount.");
});

step("an edit keeps CRLF and the editor undoes it; a problem is sent to be fixed", async () => {
  const [path, broken] = [`${PROJECT}/data.json`, '{\r\n"a": 1\r\n"b": 2}'];
  writeFileSync(path, broken);
  await newSession([
    calling("edit_file", { path: "data.json", old_text: '"a": 1', new_text: '"a": 1,' }),
    calling("write_file", { path: "new/é.txt", content: "made" }),
    calling("run_command", { command: "touch by-command" }),
    { text: "Mended `data.json:3`." },
  ]);
  await chat.getByRole("combobox", { name: "Mode", exact: true }).selectOption("full");
  await page.locator('.activitybar a[aria-label^="Explorer"]').click();
  await page.getByRole("treeitem", { name: /^data.json/ }).dblclick();
  await page.locator(".squiggly-error").waitFor();
  await page.keyboard.press("Control+a");
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("Fix with Talaria").waitFor();
  await page.keyboard.press("Enter");
  await sees("Changed 3 files");
  assert.equal(readFileSync(path, "utf8"), broken.replace("1", "1,"));
  assert.equal(readFileSync(`${PROJECT}/new/é.txt`, "utf8"), "made");
  await chat.getByRole("link", { name: "data.json:3" }).click();
  await page.getByText("Ln 3, Col 1").waitFor();
  await page.keyboard.press("Control+z");
  await page.locator(".squiggly-error").waitFor();
  await page.keyboard.press("Control+s");
  await button("Review").click();
  await page.locator(".multiDiffEditor").getByText("é.txt").waitFor();
});

step("a pasted image, and steering", async () => {
  await newSession([calling("run_command", { command: "sleep 5" }), { text: "Steered." }]);
  await message().evaluate(async (box) => {
    const canvas = new OffscreenCanvas(8, 8);
    canvas.getContext("2d");
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([await canvas.convertToBlob()], "shot.png", { type: "image/png" }));
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  });
  await button("Remove shot.png").waitFor();
  await send("Look");
  await sees("sleep 5");
  await send("Go left", "Control+Enter");
  await sees("Steered.");
  await isIdle();
});

step("several folders, the meter, and nothing starts untrusted", async () => {
  mkdirSync(`${DATA}/other`);
  writeFileSync(`${DATA}/other/b.txt`, "from the other folder");
  writeFileSync(
    `${DATA}/two.code-workspace`,
    JSON.stringify({ folders: [{ path: PROJECT }, { path: "other" }] }),
  );
  writeFileSync(
    REPLIES,
    JSON.stringify([calling("read_file", { path: `${DATA}/other/b.txt` }), { text: "Read." }]),
  );
  configure("User", {
    "security.workspace.trust.enabled": true,
    "security.workspace.trust.startupPrompt": "never",
  });
  await openWorkspace(`${DATA}/two.code-workspace`, "other");
  await page.locator('.activitybar a[aria-label^="Talaria"]').click();
  await button("Manage trust").click();
  await page
    .locator(".workspace-trust-editor")
    .getByRole("button", { name: /^Trust/ })
    .first()
    .click();
  await send("Read it");
  await sees("Read.");
  await isIdle();

  configure("Machine", { "talaria.args": ["acp", "--model", "openai/mock"] });
  await page.keyboard.press("Escape");
  await page.reload();
  await sees("Read.");
  await command("Talaria: New Session");
  await sees("Ask about your code");
  await send("Count");
  await chat.getByText(/of 100K tokens · \$0\.\d+/).waitFor();
  await isIdle();
});

step("attached to a resident host, a turn outlives the window", async () => {
  configure("Machine", { "talaria.args": ["acp", "--attach"] });
  await until(() => servers("acp --attach").length > 0);
  await newSession([calling("run_command", { command: "touch survived" }), { text: "Still here." }]);
  await send("Make a file");
  await button("Allow once").waitFor();
  const address = page.url();
  await page.goto("about:blank");
  await until(() => servers("acp --attach").length === 0);
  await page.goto(address);
  await page.locator('.activitybar a[aria-label^="Talaria"]').click();
  await button("Allow once").click();
  await sees("Still here.");
  await isIdle();
});

step("nothing starts with no program", async () => {
  configure("Machine", { "talaria.command": `${PROJECT}/nowhere` });
  await chat.getByText("Talaria was not found").waitFor();
});
