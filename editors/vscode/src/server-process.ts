/** Finds the `talaria` program, and runs it as an ACP server on standard input and output. */

import { spawn } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import { Readable, Writable } from "node:stream";
import { ndJsonStream, type Stream } from "@agentclientprotocol/sdk";

const STDERR_TAIL_LENGTH = 2_000;
const STDERR_DRAIN_MS = 100;
const SHUTDOWN_TIMEOUT_MS = 10_000;
// A `~` at the start, followed by a slash or a backslash.
const HOME_PREFIX = /^~(?=[\\/])/;

export interface ServerProcess {
  stream: Stream;
  /** Resolves when the process has ended, to the last of its standard error or else to its exit status. */
  exitReason: Promise<string>;
  stop(): Promise<void>;
}

/**
 * Returns the absolute path of the program that the setting names, or of `talaria` if the setting is empty.
 * Relative paths and relative folders on PATH are ignored, since a project could plant its own program there.
 */
export function findProgram(setting: string, env = process.env, home = homedir()): string | undefined {
  const name = setting.trim().replace(HOME_PREFIX, () => home) || "talaria";
  const searchFolders = [...(env.PATH ?? "").split(delimiter), join(home, ".local", "bin")];

  const isPath = /[\\/]/.test(name);
  const candidates = isPath ? [name] : searchFolders.map((folder) => join(folder, name));
  const extensions = process.platform === "win32" ? [".exe", ""] : [""];
  return candidates
    .filter(isAbsolute)
    .flatMap((path) => extensions.map((extension) => path + extension))
    .find(isExecutableFile);
}

export function startServer(program: string, args: string[], cwd: string): ServerProcess {
  const child = spawn(program, args, { cwd, windowsHide: true });

  let stderrTail = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    stderrTail = (stderrTail + text).slice(-STDERR_TAIL_LENGTH);
  });
  // A broken pipe means that the process has ended, which `exitReason` reports.
  child.stdin.on("error", () => {});

  const exitReason = new Promise<string>((resolve) => {
    child.on("error", (error) => resolve(error.message));
    child.on("exit", (code, signal) => {
      const status = signal ?? `exit code ${code}`;
      setTimeout(() => resolve(stderrTail.trim() || `It ended with ${status}.`), STDERR_DRAIN_MS);
    });
  });

  const stop = async () => {
    // At the end of its input, the server saves its sessions and ends its own child processes.
    child.stdin.end();
    const killTimer = setTimeout(() => child.kill("SIGKILL"), SHUTDOWN_TIMEOUT_MS);
    await exitReason;
    clearTimeout(killTimer);
  };

  const output = Readable.toWeb(child.stdout) as ReadableStream<Uint8Array>;
  return { stream: ndJsonStream(Writable.toWeb(child.stdin), output), exitReason, stop };
}

function isExecutableFile(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
