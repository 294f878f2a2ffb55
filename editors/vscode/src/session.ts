// One run of `kogd lsp`.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { homedir } from "node:os";
import { createInterface } from "node:readline";
import * as vscode from "vscode";
import {
  CloseAction,
  CodeActionRequest,
  CompletionRequest,
  type DynamicFeature,
  ErrorAction,
  LanguageClient,
  type LanguageClientOptions,
  ShowMessageNotification,
  type StaticFeature,
} from "vscode-languageclient/node";
import { SELECTOR, SharedDocuments } from "./documents";
import { describeError, warn } from "./messages";
import type { PendingSuggestions } from "./pending";
import { STATUS, type Status } from "./protocol";

export interface SessionListener {
  onStarted(): void;
  onStatus(status: Status): void;
  /** Called once, and not after `close`. */
  onEnded(cause: string): void;
}

// The server offers these to editors that have no plugin. Here they would double the ghost text and the commands.
const UNUSED_METHODS: string[] = [CompletionRequest.method, CodeActionRequest.method];

class QuietClient extends LanguageClient {
  override registerFeature(feature: StaticFeature | DynamicFeature<unknown>): void {
    if (!("registrationType" in feature && UNUSED_METHODS.includes(feature.registrationType.method))) {
      super.registerFeature(feature);
    }
  }

  /** Faults belong in the status item and the log. The library would show a pop-up for each. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}

export class Session {
  readonly documents = new SharedDocuments(() => this.client);
  readonly client: LanguageClient;
  private readonly process: ChildProcessWithoutNullStreams;

  constructor(
    program: string,
    address: string,
    private readonly pending: PendingSuggestions,
    log: vscode.LogOutputChannel,
    private listener: SessionListener | undefined,
  ) {
    const env = address ? { ...process.env, KOGD_CONNECT: address } : process.env;
    // Not in the workspace, whose files a relative PYTHONPATH would import.
    this.process = spawn(program, ["lsp"], { cwd: homedir(), env, windowsHide: true });
    this.watchProcess(program, log);

    const streams = { reader: this.process.stdout, writer: this.process.stdin };
    this.client = new QuietClient("kogd", async () => streams, this.clientOptions(log));
    this.client.onNotification(STATUS, (status) => this.listener?.onStatus(status));
    this.client.onNotification(ShowMessageNotification.type, ({ message }) => warn(message.replace(/^kogd: /, "")));
    this.client.start().then(
      () => this.listener?.onStarted(),
      (error) => {
        log.error(describeError(error));
        this.process.kill();
      },
    );
  }

  async close(): Promise<void> {
    this.listener = undefined;
    await this.client.dispose().catch(() => undefined); // it refuses while it starts, and after a crash
    this.process.kill();
  }

  private watchProcess(program: string, log: vscode.LogOutputChannel): void {
    let lastLine = "";
    createInterface({ input: this.process.stderr }).on("line", (line) => {
      log.appendLine(line);
      lastLine = line.trim() || lastLine;
    });
    const end = (cause: string) => {
      this.listener?.onEnded(cause);
      this.listener = undefined;
    };
    this.process.on("error", (error) => end(`${program} cannot be run (${error.message}); install kogd again`));
    this.process.on("close", (code, signal) => {
      const ending = signal ? `was ended by ${signal}` : `exited with status ${code}`;
      end(`${program} ${ending}${lastLine && ` (${lastLine})`}; it will be started again`);
    });
  }

  private clientOptions(log: vscode.LogOutputChannel): LanguageClientOptions {
    return {
      documentSelector: SELECTOR,
      initializationOptions: { status: true, nextEditInOtherFiles: true, codeActions: false },
      initializationFailedHandler: () => false,
      outputChannel: log,
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue }),
        closed: () => ({ action: CloseAction.DoNotRestart }),
      },
      middleware: {
        ...this.documents.middleware,
        provideInlineCompletionItems: async (document, position, context, token, next) => {
          if (!this.documents.has(document)) {
            return [];
          }
          const send = (cancellation: vscode.CancellationToken) => next(document, position, context, cancellation);
          const isTyping = context.triggerKind === vscode.InlineCompletionTriggerKind.Automatic;
          return this.pending.request(document, position, isTyping, token, send);
        },
      },
    };
  }
}
