// Keeps `kogd lsp` running: finds it, starts it, and tries again for as long as that fails.

import * as vscode from "vscode";
import { findKogd } from "./locate";
import { describeError, notificationText } from "./messages";
import type { PendingSuggestions } from "./pending";
import { Session } from "./session";
import type { ServerStatus, StatusItem } from "./status";

const FIRST_RETRY_MS = 1_000;
const LAST_RETRY_MS = 60_000;
const SEARCH_EVERY_MS = 2_000;

export class Server {
  private session: Session | undefined;
  private turn = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private retryMs = FIRST_RETRY_MS;

  constructor(
    private readonly status: StatusItem,
    private readonly pending: PendingSuggestions,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  current(): Session | undefined {
    return this.session?.client.isRunning() ? this.session : undefined;
  }

  /** The session, for a command that cannot do without one. */
  running(): Session {
    const session = this.current();
    if (!session) {
      throw new Error(this.status.current.message || "the language server is starting; try again in a moment");
    }
    return session;
  }

  async updateDocuments(): Promise<void> {
    await this.session?.documents.updateAll();
  }

  restart(): Promise<void> {
    this.retryMs = FIRST_RETRY_MS;
    return this.afterClosing(() => {
      this.status.show({ state: "starting" });
      this.start();
    });
  }

  close(): Promise<void> {
    return this.afterClosing(() => undefined);
  }

  /** Sessions take turns, since two clients at once would both register the server's commands. */
  private afterClosing(then: () => void): Promise<void> {
    this.turn = this.turn
      .then(async () => {
        clearTimeout(this.timer);
        await this.session?.close();
        this.session = undefined;
        then();
      })
      .catch((error) =>
        this.ended(`the language server cannot start (${describeError(error)}); check kogd's settings`),
      );
    return this.turn;
  }

  private start(): void {
    const settings = vscode.workspace.getConfiguration("kogd");
    const text = (name: string) => String(settings.get(name) ?? "").trim();
    const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
    const search = findKogd(text("path"), folders);
    if ("problem" in search) {
      if (this.status.current.state !== "missing") {
        void offerHelp(search.problem);
      }
      this.startLater({ state: "missing", message: search.problem }, SEARCH_EVERY_MS);
      return;
    }
    this.log.info(`Starting ${search.program}`);
    if (this.status.current.state === "missing") {
      this.status.show({ state: "starting" });
    }
    const startedAtMs = performance.now();
    let hasReported = false;
    this.session = new Session(search.program, text("address"), this.pending, this.log, {
      onStarted: () => {
        if (!hasReported) {
          this.status.show({ state: "idle", message: "The daemon is reached when a file is open" });
        }
      },
      onStatus: (status) => {
        hasReported = true;
        this.status.show(status);
      },
      onEnded: (cause) => {
        if (performance.now() - startedAtMs > LAST_RETRY_MS) {
          this.retryMs = FIRST_RETRY_MS;
        }
        this.ended(cause);
      },
    });
  }

  private ended(cause: string): void {
    this.log.error(cause);
    this.startLater({ state: "error", message: cause }, this.retryMs);
    this.retryMs = Math.min(2 * this.retryMs, LAST_RETRY_MS);
  }

  private startLater(status: ServerStatus, delayMs: number): void {
    this.status.show(status);
    this.timer = setTimeout(() => this.afterClosing(() => this.start()), delayMs);
  }
}

async function offerHelp(problem: string): Promise<void> {
  const [install, setPath] = ["How to Install", "Set the Path"];
  const choice = await vscode.window.showWarningMessage(notificationText(problem), install, setPath);
  if (choice === install) {
    await vscode.commands.executeCommand("kogd.showManual");
  } else if (choice === setPath) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "kogd.path");
  }
}
