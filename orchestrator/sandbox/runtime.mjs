// Runs one command in sandbox-runtime. Its own command, `srt`, cannot allow every host. It also fills the working
// folder with placeholders for files such as .bashrc, on which `git add -A` fails.
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { constants } from "node:os";

const job = JSON.parse(process.argv[2]);
// The run's temporary folder is no place for the proxy's sockets: its path may be too long, and commands write there.
process.env.TMPDIR = "/tmp";
const empty = mkdtempSync("/tmp/triago-sandbox-");
process.on("exit", () => rmSync(empty, { recursive: true, force: true }));
process.chdir(empty);

const { SandboxManager } = await import(job.library);
await SandboxManager.initialize(job.settings, async () => job.allowsAnyHost);
const command = await SandboxManager.wrapWithSandbox(job.command);
const child = spawn(command, { shell: true, stdio: "inherit", cwd: job.folder });
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => child.kill(signal));
child.on("exit", (status, signal) => {
  SandboxManager.cleanupAfterCommand();
  process.exit(status ?? 128 + constants.signals[signal]);
});
