/**
 * Drives real VS Code, as code-server in headless Chromium, with the packaged extension and the real server.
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
const readPrices = () => readFileSync(`${PROJECT}/prices.py`, "utf8");
const toolCall = (name, args) => ({ tool_calls: [{ name, arguments: args }] });
const TIMEOUT_MS = Number(process.env.PATIENCE_MS ?? 60_000);
const FIRST_TRY_MS = TIMEOUT_MS / 6;
let browser;
let page;
let chat;
let unfinishedStep;

const button = (name) => chat.getByRole("button", { name, exact: true });
const messageBox = () => chat.getByRole("textbox", { name: "Message" });
const waitForText = (text) => chat.getByRole("log").getByText(text).last().waitFor();
const waitUntilIdle = () => chat.locator(".log[aria-busy=false]").waitFor();

/** Returns the ids of the processes that this test's editor started, and whose command line matches. */
function findServerPids(pattern) {
  const { stdout } = spawnSync("pgrep", ["-s", EDITOR_PID, "-f", pattern]);
  return String(stdout).match(/\d+/g) ?? [];
}

/** Each step goes on in the window that the last one left, so none is tried after a failure. */
function step(name, run) {
  test(name, async (context) => {
    if (unfinishedStep) return context.skip(`"${unfinishedStep}" failed`);
    unfinishedStep = name;
    await run();
    unfinishedStep = undefined;
  });
}

async function waitUntil(condition) {
  const deadline = Date.now() + TIMEOUT_MS;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `Never true: ${condition}`);
    await setTimeout(50);
  }
}

/** Returns an error handler that logs the error and tries once more. */
function logAndRetry(what, retry) {
  return (error) => {
    console.log(`Trying ${what} again: ${error.message}`);
    return retry();
  };
}

/** In a browser, VS Code often misses the folders of a workspace file that it has not cached yet. */
async function openWorkspace(path, folder) {
  const root = page.getByRole("treeitem", { name: folder, exact: true });
  await page.goto(`${ADDRESS}/?workspace=${path}`);
  await root.waitFor({ timeout: FIRST_TRY_MS }).catch(logAndRetry("the workspace", () => page.reload()));
  await root.waitFor();
}

/** VS Code gives a view the focus a moment late, which closes a palette that has opened meanwhile. */
async function runPaletteCommand(name) {
  const pick = async (timeout) => {
    await page.keyboard.press("F1");
    await page.locator(".quick-input-box input").fill(`>${name}`, { timeout });
    await page.locator(".quick-input-list .monaco-list-row", { hasText: name }).first().click({ timeout });
  };
  await pick(FIRST_TRY_MS).catch(logAndRetry(name, () => pick(TIMEOUT_MS)));
}

async function send(text, key = "Enter") {
  await chat.getByRole("combobox", { name: "Mode", exact: true }).waitFor();
  await messageBox().fill(text);
  await messageBox().press(key);
}

/** Starts a session in which the scripted model gives these replies, in order. */
async function newSession(replies) {
  writeFileSync(REPLIES, JSON.stringify(replies));
  await runPaletteCommand("Talaria: New Session");
  await waitForText("Ask about your code");
}

function changeSettings(scope, changes) {
  const path = `${DATA}/${scope}/settings.json`;
  const settings = JSON.parse(readFileSync(path, "utf8"));
  writeFileSync(path, JSON.stringify({ ...settings, ...changes }));
}

async function saveScreenshot(name) {
  if (!TALARIA_TEST_SCREENSHOTS) return;
  await page.waitForTimeout(1000);
  await page.screenshot({ path: `${TALARIA_TEST_SCREENSHOTS}/vscode-${name}.png` });
}

before(async () => {
  const args = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"];
  browser = await chromium.launch({ executablePath: CHROMIUM, args });
  page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
  page.setDefaultTimeout(TIMEOUT_MS);
  chat = page.frameLocator("iframe.webview").frameLocator("#active-frame");
  await page.goto(`${ADDRESS}/?folder=${PROJECT}`);
  await page.getByRole("treeitem", { name: "prices.py", exact: true }).dblclick();
  await page.locator(".view-line", { hasText: "subtotal" }).first().waitFor();

  // Drag the edge of the sidebar to make it wider.
  const sash = { x: 348, y: 400 };
  await page.mouse.move(sash.x, sash.y);
  await page.mouse.down();
  await page.mouse.move(sash.x + 110, sash.y);
  await page.mouse.up();
});
after(() => browser.close());
afterEach((context) => saveScreenshot(`after-${context.name.split(" ").slice(0, 3).join("-")}`));

step("a turn with an unsaved buffer, approvals, a diff and a command; a reload; an undo", async () => {
  await page.locator(".view-lines").first().click();
  await page.keyboard.press("Control+End");
  await page.keyboard.insertText("# not saved");
  await page.locator(".tab.dirty").waitFor();
  await page.locator('.activitybar a[aria-label^="Talaria"]').click();
  await button("Remove prices.py").waitFor();
  await send("Fix the failing test");

  await chat.locator(".ask .whole", { hasText: "python3 -B -m unittest" }).waitFor();
  await saveScreenshot("command");
  await button("Allow once").click();
  await page.locator(".monaco-diff-editor .view-line", { hasText: "100" }).first().waitFor();
  assert.doesNotMatch(readPrices(), /100|not saved/);
  await saveScreenshot("diff");
  await button("Allow once").click();
  await chat.locator(".ask .whole").waitFor();
  await button("Allow once").click();
  await button("Undo").waitFor();
  assert.match(readPrices(), /\/\/ 100[^$]*# not saved/);
  assert.equal(await page.locator(".tab.dirty, .monaco-diff-editor:visible").count(), 0);
  await chat.locator(".call .title").last().click();
  await waitForText(/OK/);

  changeSettings("User", { "workbench.colorTheme": "Default Dark Modern" });
  await page.reload();
  await waitForText("ran the tests again");
  await chat.getByRole("link", { name: "prices.py:7" }).click();
  await page.getByText("Ln 7, Col 1").waitFor();
  await saveScreenshot("done");

  await button("Undo").click();
  await waitForText("Took back");
  await chat.getByText("ran the tests again").waitFor({ state: "detached" });
  assert.doesNotMatch(readPrices(), /100/);
  assert.match(readPrices(), /# not saved/);
});

step("a model's text stays text, and a rejection carries its reason", async () => {
  const text =
    '<img src=x onerror="1"> ![a](http://127.0.0.1:9/a.png) [b](command:x)\n```py\ndef f(): ...\n```';
  await newSession([
    { text, ...toolCall("run_command", { command: "touch a\u202eb" }) },
    { text: "As you say." },
  ]);
  await send("Show me");
  assert.equal(await chat.locator(".ask .whole").textContent(), "touch a\\u202eb");
  await chat.getByLabel("Reason to reject").fill("Use a plain name");
  await chat.getByLabel("Reason to reject").press("Enter");
  await waitForText("As you say.");
  assert.equal(await chat.locator("img, [data-link^=command]").count(), 0);
  await chat.locator(".hljs-keyword", { hasText: "def" }).waitFor();
});

step("a plan, a question, a subagent, a mention and a mode", async () => {
  await newSession([
    toolCall("update_plan", {
      steps: [
        { text: "Look", status: "completed" },
        { text: "Mend", status: "in_progress" },
      ],
    }),
    toolCall("ask_user", { question: "Round up or down?", options: ["Up", "Down"] }),
    toolCall("delegate", { tasks: [{ goal: "Find where prices are rounded", role: "scout" }] }),
    { text: "Rounding down." },
  ]);
  await chat.getByRole("combobox", { name: "Mode", exact: true }).selectOption("plan");
  await messageBox().pressSequentially("See @TEST_");
  await chat.getByRole("option", { name: "test_prices.py" }).waitFor();
  await messageBox().press("Tab");
  await messageBox().press("Enter");
  await chat.getByRole("radio", { name: "Down" }).check();
  await saveScreenshot("question");
  await button("Answer").click();
  await waitForText("Rounding down.");
  await chat.getByText("Plan: 1 of 2 done").waitFor();
  await chat.getByRole("button", { name: /scout-1/ }).click();
  await chat.getByRole("region", { name: "Subagent scout-1" }).getByText("At line 7.").waitFor();
  await chat.locator(".user .chip", { hasText: "test_prices.py" }).waitFor();
});

step("live output, the queue, stop, a crash and the history", async () => {
  await newSession([
    toolCall("run_command", { command: "echo $((6 * 7)); sleep 600" }),
    { text: "Back again." },
  ]);
  await send("Wait a while");
  await chat.locator(".output", { hasText: "42" }).waitFor();
  await send("And then");
  await chat.getByText("Queued: And then").waitFor();
  await button("Stop").click();
  await waitUntilIdle();
  await button("Send").and(chat.locator(":enabled")).waitFor();
  assert.equal(await messageBox().inputValue(), "And then");

  for (const pid of findServerPids("talaria acp")) process.kill(Number(pid), "SIGKILL");
  await waitForText("The turn was cancelled"); // Only a replay says this.
  await send("Still there?");
  await waitForText("Back again.");

  await runPaletteCommand("Talaria: Session History");
  await chat.getByLabel("Search sessions").fill("show");
  await chat.getByLabel("Search sessions").press("Enter");
  await waitForText("As you say.");
});

step("a code action, and a notification when the chat is hidden", async () => {
  await newSession([{ text: "It adds up the prices and takes off a discount.", delay_s: 0.4 }]);
  await page.locator(".view-line", { hasText: "subtotal" }).first().click();
  await page.keyboard.press("Control+a");
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("Explain with Talaria").waitFor();
  await page.keyboard.press("Enter");
  await waitForText("Explain this code.");
  await page.locator('.activitybar a[aria-label^="Explorer"]').click();
  await page.locator(".notification-toast", { hasText: "Talaria has finished." }).getByText("Show").click();
  await waitForText("takes off a discount.");
});

step("an edit keeps CRLF and the editor undoes it; a problem is sent to be fixed", async () => {
  const path = `${PROJECT}/data.json`;
  const broken = '{\r\n"a": 1\r\n"b": 2}';
  writeFileSync(path, broken);
  await newSession([
    toolCall("edit_file", { path: "data.json", old_text: '"a": 1', new_text: '"a": 1,' }),
    toolCall("write_file", { path: "new/é.txt", content: "made" }),
    toolCall("run_command", { command: "touch by-command" }),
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
  await waitForText("Changed 3 files");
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
  await newSession([toolCall("run_command", { command: "sleep 5" }), { text: "Steered." }]);
  await messageBox().evaluate(async (box) => {
    const canvas = new OffscreenCanvas(8, 8);
    canvas.getContext("2d");
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([await canvas.convertToBlob()], "shot.png", { type: "image/png" }));
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  });
  await button("Remove shot.png").waitFor();
  await send("Look");
  await waitForText("sleep 5");
  await send("Go left", "Control+Enter");
  await waitForText("Steered.");
  await waitUntilIdle();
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
    JSON.stringify([toolCall("read_file", { path: `${DATA}/other/b.txt` }), { text: "Read." }]),
  );
  changeSettings("User", {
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
  await waitForText("Read.");
  await waitUntilIdle();

  changeSettings("Machine", { "talaria.args": ["acp", "--model", "openai/mock"] });
  await page.keyboard.press("Escape");
  await page.reload();
  await waitForText("Read.");
  await runPaletteCommand("Talaria: New Session");
  await waitForText("Ask about your code");
  await send("Count");
  await chat.getByText(/of 100K tokens · \$0\.\d+/).waitFor();
  await waitUntilIdle();
});

step("attached to a resident host, a turn outlives the window", async () => {
  changeSettings("Machine", { "talaria.args": ["acp", "--attach"] });
  await waitUntil(() => findServerPids("acp --attach").length > 0);
  await newSession([toolCall("run_command", { command: "touch survived" }), { text: "Still here." }]);
  await send("Make a file");
  await button("Allow once").waitFor();
  const address = page.url();
  await page.goto("about:blank");
  await waitUntil(() => findServerPids("acp --attach").length === 0);
  await page.goto(address);
  await page.locator('.activitybar a[aria-label^="Talaria"]').click();
  await button("Allow once").click();
  await waitForText("Still here.");
  await waitUntilIdle();
});

step("nothing starts with no program", async () => {
  changeSettings("Machine", { "talaria.command": `${PROJECT}/nowhere` });
  await chat.getByText("Talaria was not found").waitFor();
});
