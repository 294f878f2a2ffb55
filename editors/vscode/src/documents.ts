// Which documents the server sees. It sends text to the model at every edit, so it gets only text that the user has had
// on screen, where suggestions are on. VS Code and other extensions open many documents that nobody looks at.

import * as vscode from "vscode";
import {
  type BaseLanguageClient,
  DidCloseTextDocumentNotification,
  DidOpenTextDocumentNotification,
  type Middleware,
} from "vscode-languageclient";
import { isEnabled } from "./toggles";

export const SELECTOR = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme }));

export function isServed(document: vscode.TextDocument): boolean {
  return vscode.languages.match(SELECTOR, document) > 0;
}

function isOnScreen(document: vscode.TextDocument): boolean {
  return (
    vscode.window.visibleTextEditors.some((editor) => editor.document === document) ||
    vscode.window.visibleNotebookEditors.some(({ notebook }) =>
      notebook.getCells().some((cell) => cell.document === document),
    )
  );
}

/** Paths are compared, since a cell's URI has its notebook's path under another scheme. */
function hasTab(document: vscode.TextDocument): boolean {
  return vscode.window.tabGroups.all
    .flatMap((group) => group.tabs.map((tab) => tab.input as { uri?: vscode.Uri; modified?: vscode.Uri } | undefined))
    .some((input) => (input?.uri ?? input?.modified)?.path === document.uri.path);
}

export class SharedDocuments {
  private readonly shared = new Set<vscode.TextDocument>();
  private readonly lent: vscode.TextDocument[] = [];

  readonly middleware: Middleware = {
    didOpen: async (document) => this.update(document),
    didChange: async (event, next) => {
      if (this.has(event.document)) {
        await (this.isInUse(event.document) ? next(event) : this.share(event.document, false));
      }
    },
    didSave: async (document, next) => (this.has(document) ? next(document) : undefined),
    didClose: async (document, next) => (this.shared.delete(document) ? next(document) : undefined),
  };

  constructor(private readonly client: () => BaseLanguageClient) {}

  has(document: vscode.TextDocument): boolean {
    return this.shared.has(document);
  }

  async updateAll(): Promise<void> {
    await Promise.all(vscode.workspace.textDocuments.filter(isServed).map((document) => this.update(document)));
  }

  /** Shares the document while `work` runs, for a rewrite that is asked for where suggestions are off. */
  async lending<Result>(document: vscode.TextDocument, work: () => Promise<Result>): Promise<Result> {
    this.lent.push(document);
    try {
      await this.update(document);
      return await work();
    } finally {
      this.lent.splice(this.lent.indexOf(document), 1);
      await this.update(document);
    }
  }

  private isInUse(document: vscode.TextDocument): boolean {
    return this.lent.includes(document) || (isEnabled(document) && isOnScreen(document));
  }

  /** A tab that goes to the background stays shared, as context for other files, until something changes it there. */
  private async update(document: vscode.TextDocument): Promise<void> {
    const mayStay = this.has(document) && isEnabled(document) && hasTab(document);
    await this.share(document, !document.isClosed && (mayStay || this.isInUse(document)));
  }

  private async share(document: vscode.TextDocument, isWanted: boolean): Promise<void> {
    const client = this.client();
    if (isWanted === this.has(document) || !client.isRunning()) {
      return;
    }
    const convert = client.code2ProtocolConverter;
    if (isWanted) {
      this.shared.add(document);
      await client.sendNotification(DidOpenTextDocumentNotification.type, convert.asOpenTextDocumentParams(document));
    } else {
      this.shared.delete(document);
      await client.sendNotification(DidCloseTextDocumentNotification.type, convert.asCloseTextDocumentParams(document));
    }
  }
}
